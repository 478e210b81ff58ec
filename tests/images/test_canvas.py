"""The depth and the metadata of a photo whose frame is widened."""

import numpy as np
import pytest
from images.test_metadata import FACES, RGB, STRUCTURE, bag, only_box, painted, regions, shares, xmp
from numpy.testing import assert_array_equal
from PIL import Image
from PIL.ExifTags import Base

from incondiff_diffusers import InputError
from incondiff_diffusers.images import Photo, read_photo, save_photo
from incondiff_diffusers.images.border import Border
from incondiff_diffusers.images.canvas import on_canvas
from incondiff_diffusers.images.texts import xmp_value

BORDER = Border(30, 20, 10, 4)
PLACE = [f"CroppedArea{name}Pixels" for name in ("Left", "Top", "ImageWidth", "ImageHeight")]


def panorama(*numbers):
    names = *PLACE, "FullPanoWidthPixels", "FullPanoHeightPixels"
    fields = " ".join(f'own:{name}="{number}"' for name, number in zip(names, numbers, strict=True))
    return Photo(RGB, None, {"xmp": xmp(attributes=f'own:ProjectionType="equirectangular" {fields}')})


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("schema", ["mwg", "microsoft", "iptc"])
def test_a_face_stays_on_its_pixels_and_a_masked_one_goes(tiny_pipe, tmp_path, schema, orientation):
    exif = Image.Exif()
    exif[Base.Orientation] = orientation
    Image.fromarray(RGB).save(tmp_path / "in.jpg", exif=exif, xmp=xmp(regions(schema)))
    gone, stays = (painted(box, orientation) for box in FACES.values())
    save_photo(tiny_pipe(tmp_path / "in.jpg", gone, extend=BORDER, output_type="photo").images[0], tmp_path / "out.png")
    result = read_photo(tmp_path / "out.png")
    assert only_box(result.info["xmp"], schema) == shares(BORDER.padded(stays, False))
    assert b"Removed" not in result.info["xmp"]
    assert schema != "mwg" or (xmp_value(result.info["xmp"], "w"), xmp_value(result.info["xmp"], "h")) == tuple(
        map(str, result.size)
    )


def test_a_circle_keeps_its_size_in_pixels():
    circle = "<ext:rbX>0.5</ext:rbX><ext:rbY>0.5</ext:rbY><ext:rbRx>0.12</ext:rbRx>"
    region = bag("ext:ImageRegion", [f"<ext:RegionBoundary {STRUCTURE}>{circle}</ext:RegionBoundary>"])
    packet = on_canvas(Photo(RGB, None, {"xmp": xmp(region)}), BORDER).info["xmp"]
    numbers = [float(xmp_value(packet, name)) for name in ("rbX", "rbY", "rbRx")]
    assert numbers == pytest.approx([130 / 240, 70 / 124, 24 / 240], abs=1e-5)


def test_depth_and_alpha_are_kept_and_the_sizes_follow(tiny_pipe):
    colour, alpha = 257 * RGB.astype(np.uint16) // 2, np.full((100, 200), 40000, np.uint16)
    info = {"xmp": xmp("<own:ImageLength>100</own:ImageLength>", 'own:PixelXDimension="200"')}
    info["text"] = {"exif:PixelXDimension": "200", "Author": "Ada"}
    result = tiny_pipe(Photo(colour, alpha, info), extend=BORDER, output_type="photo").images[0]
    assert_array_equal(BORDER.inside(result.colour), colour)
    assert result.alpha.shape == (124, 240) and (result.alpha == 40000).all()
    assert [xmp_value(result.info["xmp"], name) for name in ("PixelXDimension", "ImageLength")] == ["240", "124"]
    assert result.info["text"] == {"Author": "Ada"}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ((100, 50, 200, 100, 800, 400), [70, 30, 240, 124]),
        ((10, 50, 200, 100, 800, 400), [780, 30, 240, 124]),
        ((200, 100, 400, 200, 1600, 800), [140, 60, 480, 248]),
    ],
    ids=["plain", "across the join", "scaled down"],
)
def test_a_panorama_keeps_its_place_on_the_sphere(before, after):
    packet = on_canvas(panorama(*before), BORDER).info["xmp"]
    assert [int(xmp_value(packet, name)) for name in PLACE] == after


def test_a_panorama_cannot_grow_beyond_its_sphere(tiny_pipe):
    photo = panorama(0, 8, 200, 100, 200, 120)
    with pytest.raises(InputError, match="0,8,0,4 would fit"):
        tiny_pipe(photo, extend=BORDER)
    result = tiny_pipe(photo, extend=(0, 8, 0, 12), output_type="photo").images[0]
    assert_array_equal(result.colour[8:108], RGB)
    assert [int(xmp_value(result.info["xmp"], name)) for name in PLACE] == [0, 0, 200, 120]

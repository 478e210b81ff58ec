"""Saved files keep what they should, hide nothing, and are whole or absent."""

import errno
import os
import struct

import numpy as np
import pytest
from PIL import Image, ImageCms
from PIL.ExifTags import GPS, IFD, Base

from incondiff_diffusers import DroppedDataWarning
from incondiff_diffusers.base import InputError
from incondiff_diffusers.images import Photo, check_output, read_photo, save_photo

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
RGB = np.dstack([*np.mgrid[0:192:4, 0:256:4], np.full((48, 64), 90)]).astype(np.uint8)
PHOTO = read_photo(RGB)
PREVIEW = b"a preview of the removed object"


@pytest.fixture(params=["png", "JPG", "webp", "tif", "heic"])
def output(request, tmp_path):
    if request.param == "heic":
        pytest.importorskip("pillow_heif")
    return tmp_path / f"out.{request.param}"


@pytest.fixture
def camera_file(tmp_path):
    """An MPO with a preview in the EXIF thumbnail, maker note, XMP, comment and second frame."""
    exif = Image.Exif()
    exif.update({Base.Make: "Camera", Base.Orientation: 6, Base.ImageResources: PREVIEW})
    exif[IFD.Exif] = {Base.DateTimeOriginal: "2024:05:06 07:08:09", Base.MakerNote: PREVIEW}
    exif[IFD.GPSInfo] = {GPS.GPSLatitudeRef: "N"}
    tiff = bytearray(exif.tobytes()[6:])
    struct.pack_into(">I", tiff, 10 + 12 * len(exif), len(tiff))  # the link to the thumbnail's directory
    tiff += struct.pack(">HHHIIHHIII", 2, 513, 4, 1, len(tiff) + 30, 514, 4, 1, len(PREVIEW), 0) + PREVIEW
    image, path = Image.fromarray(RGB), tmp_path / "camera.jpg"
    metadata = {"exif": b"Exif\0\0" + tiff, "icc_profile": PROFILE, "xmp": PREVIEW, "comment": PREVIEW}
    image.save(path, "MPO", save_all=True, append_images=[image], dpi=(300, 300), **metadata)
    with Image.open(path) as saved:
        assert saved.n_frames == 2 and saved.getexif().get_ifd(IFD.IFD1)
    return path


@pytest.mark.parametrize("deep", [False, True])
def test_metadata_is_kept_and_previews_are_not(camera_file, output, deep):
    with pytest.warns(DroppedDataWarning, match="damaged XMP"):
        photo = read_photo(camera_file)
    save_photo(Photo(photo.to_float(), None, photo.info) if deep else photo, output)
    assert PREVIEW not in output.read_bytes() and PREVIEW.decode() not in repr(photo.to_pil().info)
    with Image.open(output) as saved:
        for image in (saved, photo.to_pil()):
            exif = image.getexif()
            assert image.size == (48, 64) and getattr(image, "n_frames", 1) == 1
            assert image.info["icc_profile"] == PROFILE
            assert exif[Base.Make] == "Camera" and exif.get(Base.Orientation, 1) == 1
            assert exif.get_ifd(IFD.Exif) == {Base.DateTimeOriginal: "2024:05:06 07:08:09"}
            assert exif.get_ifd(IFD.GPSInfo) == {GPS.GPSLatitudeRef: "N"}
            assert not exif.get_ifd(IFD.IFD1)
    again = read_photo(output)
    np.testing.assert_allclose(again.rgb, photo.rgb, atol=5)
    assert b"2024:05:06" in again.info["exif"]


def test_print_resolution_is_kept(camera_file, tmp_path):
    with pytest.warns(DroppedDataWarning, match="damaged XMP"):
        save_photo(read_photo(camera_file), tmp_path / "out.jpg")
    assert read_photo(tmp_path / "out.jpg").info["dpi"] == (300, 300)


def test_damaged_exif_costs_only_the_exif():
    image = Image.fromarray(RGB)
    image.info["exif"] = b"Exif\0\0MM\0*" + struct.pack(">IHHHI4sI", 8, 1, Base.XResolution, 2, 4, b"abc\0", 0)
    with pytest.warns(UserWarning, match="damaged EXIF"):
        np.testing.assert_array_equal(read_photo(image).rgb, RGB)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_alpha_and_depth_where_the_format_holds_them(output, channels, dtype):
    photo = read_photo(np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (16, 24, channels), dtype=dtype))
    if (output.suffix, dtype) == (".webp", np.uint16):
        with pytest.raises(InputError, match="WebP holds 8 bits"):
            save_photo(photo, output)
        return
    save_photo(photo, output)
    saved = read_photo(output)
    assert saved.size == photo.size
    assert (saved.alpha is None) == (photo.alpha is None or output.suffix == ".JPG")
    assert saved.colour.dtype == (np.uint8 if output.suffix in (".JPG", ".webp") else dtype)
    if output.suffix in (".png", ".tif"):
        np.testing.assert_array_equal(saved.to_float(), photo.to_float())
        np.testing.assert_array_equal(saved.alpha, photo.alpha)
        assert saved.is_grey == photo.is_grey or (channels, dtype) == (2, np.uint16)
    elif output.suffix == ".webp":
        np.testing.assert_array_equal(saved.rgb, photo.rgb)


def test_jpeg_does_not_reveal_what_alpha_hid(tmp_path):
    save_photo(read_photo(np.dstack([RGB, np.zeros((48, 64), np.uint8)])), tmp_path / "out.jpg")
    assert (read_photo(tmp_path / "out.jpg").rgb == 255).all()


def test_a_panorama_too_long_for_the_format(tmp_path):
    with pytest.raises(InputError, match=r"16383 pixels a side; save as \.png"):
        save_photo(read_photo(np.zeros((2, 17000), np.uint8)), tmp_path / "out.webp")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "cause"),
    [("out.txt", "extension"), ("out", "extension"), ("missing/out.png", "does not exist"), ("", "is a folder")],
)
def test_unusable_paths(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        check_output(tmp_path / name, force=True)


def test_nothing_is_overwritten_without_force(tmp_path):
    path = tmp_path / "photo.png"
    path.write_bytes(b"original")
    (tmp_path / "link.png").symlink_to(path)
    with pytest.raises(InputError, match=r"one of the inputs.*--force"):
        check_output(tmp_path / "link.png", inputs=[RGB, None, tmp_path / "missing.png", str(path)])
    with pytest.raises(InputError, match=r"already exists.*--force"):
        save_photo(PHOTO, path)
    assert path.read_bytes() == b"original"
    check_output(path, inputs=[path], force=True)
    save_photo(PHOTO, path, force=True)
    np.testing.assert_array_equal(read_photo(path).rgb, RGB)


def test_a_file_that_appears_while_saving_is_kept(tmp_path, monkeypatch):
    path = tmp_path / "out.png"
    monkeypatch.setattr(os, "fsync", lambda _: path.write_bytes(b"theirs"))
    with pytest.raises(InputError, match="already exists"):
        save_photo(PHOTO, path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"theirs"]


@pytest.mark.parametrize("before", [[], [b"original"]])
@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(errno.ENOSPC, "No space left on device"), InputError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_full_disk_and_ctrl_c_leave_nothing_behind(tmp_path, monkeypatch, before, failure, raised):
    def fail(_):
        raise failure

    if before:
        (tmp_path / "out.png").write_bytes(before[0])
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        save_photo(PHOTO, tmp_path / "out.png", force=True)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == before


def test_permissions_are_ordinary_and_survive_overwriting(tmp_path):
    path, ordinary = tmp_path / "out.png", tmp_path / "ordinary"
    ordinary.touch()
    save_photo(PHOTO, path)
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o600)
    save_photo(PHOTO, path, force=True)
    assert path.stat().st_mode & 0o777 == 0o600

"""What describes a photo is kept. What shows or names the removed thing is not."""

import base64
import io
import re
import struct
import warnings
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps, IptcImagePlugin, PngImagePlugin
from PIL.ExifTags import IFD, Base
from skimage import data

from incondiff_diffusers import DroppedDataWarning
from incondiff_diffusers.cli import main
from incondiff_diffusers.images import Photo, read_photo, save_photo

from helpers.pipelines import make_pipe

RGB = data.coffee()[:100, :200]
ENDINGS = ["png", "jpg", "webp", "tif", "heic"]
SPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "mwg-rs": "http://www.metadataworkinggroup.com/schemas/regions/",
    "stArea": "http://ns.adobe.com/xmp/sType/Area#",
    "stDim": "http://ns.adobe.com/xap/1.0/sType/Dimensions#",
    "ext": "http://iptc.org/std/Iptc4xmpExt/2008-02-29/",
    "MP": "http://ns.microsoft.com/photo/1.2/",
    "MPRI": "http://ns.microsoft.com/photo/1.2/t/RegionInfo#",
    "MPReg": "http://ns.microsoft.com/photo/1.2/t/Region#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "own": "urn:example:own",
    "GCamera": "http://ns.google.com/photos/1.0/camera/",
    "GDepth": "http://ns.google.com/photos/1.0/depthmap/",
    "hdrgm": "http://ns.adobe.com/hdr-gain-map/1.0/",
}
FACES = {"Removed Zoë": (120, 50, 20, 30), "Ada Stays": (10, 20, 40, 10)}  # left, top, width and height, as stored
STRUCTURE = 'rdf:parseType="Resource"'


@pytest.fixture(autouse=True)
def inpaint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("incondiff_diffusers.cli.remover.load_pipeline", lambda _: make_pipe("guided"))
    pillow_heif.register_heif_opener()
    Image.fromarray(painted(FACES["Removed Zoë"])).save("mask.png")
    return lambda line: main(["inpaint", "--mask", "mask.png", *line.split()])


def xmp(elements="", attributes=""):
    spaces = " ".join(f'xmlns:{prefix}="{space}"' for prefix, space in SPACES.items())
    description = f"<rdf:Description {attributes}>{elements}</rdf:Description>"
    return f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF {spaces}>{description}</rdf:RDF></x:xmpmeta>'.encode()


def bag(name, items, item="<rdf:li>"):
    return f"<{name}><rdf:Bag>{''.join(f'{item}{own}</rdf:li>' for own in items)}</rdf:Bag></{name}>"


def iptc_segment(sets):
    records = b"".join(struct.pack(">BBBH", 0x1C, 2, number, len(value)) + value for number, value in sets)
    block = b"Photoshop 3.0\0" + b"8BIM\4\4\0\0" + struct.pack(">I", len(records)) + records + bytes(len(records) % 2)
    return b"\xff\xed" + struct.pack(">H", 2 + len(block)) + block


def painted(box, orientation=1):
    """A box of the stored picture as a mask, turned by Pillow."""
    image = Image.new("1", (200, 100))
    image.paste(1, (box[0], box[1], box[0] + box[2], box[1] + box[3]))
    image.getexif()[Base.Orientation] = orientation
    return np.array(ImageOps.exif_transpose(image))


def regions(schema):
    items = []
    for name, (x, y, w, h) in FACES.items():
        area = (
            f'stArea:x="{(x + w / 2) / 200}" stArea:y="{(y + h / 2) / 100}" stArea:w="{w / 200}" stArea:h="{h / 100}"'
        )
        rectangle = f"{x / 200}, {y / 100}, {w / 200}, {h / 100}"
        sides = "".join(f"<ext:rb{key}>{own}</ext:rb{key}>" for key, own in zip("XYWH", (x, y, w, h), strict=True))
        items += {
            "mwg": [f'<rdf:Description mwg-rs:Name="{name}"><mwg-rs:Area {area}/></rdf:Description>'],
            "microsoft": [f'<rdf:Description MPReg:Rectangle="{rectangle}" MPReg:PersonDisplayName="{name}"/>'],
            "iptc": [
                f"<ext:RegionBoundary {STRUCTURE}><ext:rbUnit>pixel</ext:rbUnit>{sides}</ext:RegionBoundary>"
                + bag("ext:PersonInImage", [name])
            ],
        }[schema]
    dimensions = '<mwg-rs:AppliedToDimensions stDim:w="200" stDim:h="100" stDim:unit="pixel"/>'
    return {
        "mwg": f"<mwg-rs:Regions {STRUCTURE}>{dimensions}{bag('mwg-rs:RegionList', items)}</mwg-rs:Regions>",
        "microsoft": f"<MP:RegionInfo {STRUCTURE}>{bag('MPRI:Regions', items)}</MP:RegionInfo>",
        "iptc": bag("ext:ImageRegion", items, f"<rdf:li {STRUCTURE}>"),
    }[schema]


def only_box(packet, schema):
    """Left, top, width and height of the one region, as shares."""
    pattern = {"mwg": r'stArea:[xywh]="(.*?)"', "microsoft": r'Rectangle="(.*?)"', "iptc": r"<ext:rb[XYWH]>(.*?)<"}
    x, y, w, h = map(float, ",".join(re.findall(pattern[schema], packet.decode())).split(","))
    return (x - w / 2, y - h / 2, w, h) if schema == "mwg" else (x, y, w, h)


def shares(mask):
    left, top, right, bottom = Image.fromarray(mask).getbbox()
    return pytest.approx(np.array([left, top, right - left, bottom - top]) / (mask.shape[::-1] * 2), abs=1e-4)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("schema", ["mwg", "microsoft", "iptc"])
def test_a_face_in_the_hole_goes_with_its_name_and_the_other_turns(schema, orientation):
    exif = Image.Exif()
    exif.update({Base.Orientation: orientation, Base.XPKeywords: ";".join(FACES).encode("utf-16-le")})
    tags = bag("ext:PersonInImage", FACES) + bag("dc:subject", [*FACES, "café"])
    tags += bag("lr:hierarchicalSubject", [f"People|{name}" for name in FACES])
    keywords = iptc_segment([(25, name.encode()) for name in FACES])
    Image.fromarray(RGB).save("in.jpg", exif=exif, xmp=xmp(regions(schema) + tags), extra=keywords)
    photo, hole = read_photo("in.jpg"), painted(FACES["Removed Zoë"], orientation)
    save_photo(photo.filled(photo.rgb, hole), "out.jpg")
    file, packet = Path("out.jpg").read_bytes().replace(b"\0", b""), Image.open("out.jpg").info["xmp"]
    assert b"Removed" not in file and file.count(b"Ada Stays") == 6 and "café".encode() in packet
    assert only_box(packet, schema) == shares(painted(FACES["Ada Stays"], orientation))


@pytest.mark.parametrize("ending", ENDINGS)
def test_regions_follow_a_result_of_another_size_from_every_format(tiny_pipe, ending):
    exif, packet = Image.Exif(), xmp(regions("mwg"))
    exif[Base.Orientation] = 6
    save_photo(Photo(RGB, info={"exif": exif.tobytes(), "xmp": packet}), f"in.{ending}")
    result = tiny_pipe(f"in.{ending}", painted(FACES["Removed Zoë"], 6), width=50).images[0]
    assert result.size == (50, 100) and b'stDim:w="50" stDim:h="100"' in result.info["xmp"]
    assert only_box(result.info["xmp"], "mwg") == shares(painted(FACES["Ada Stays"], 6))


def test_regions_that_another_program_left_unturned_leave_no_name():
    exif = Image.Exif()
    exif[Base.Orientation] = 6
    Image.fromarray(RGB).save("in.jpg", exif=exif, xmp=xmp(regions("mwg") + bag("ext:PersonInImage", FACES)))
    photo = read_photo(ImageOps.exif_transpose(Image.open("in.jpg")))
    assert b"Removed" not in photo.filled(photo.rgb, painted(FACES["Removed Zoë"], 6)).info["xmp"]


def test_circles_polygons_and_damaged_regions():
    def region(name, shape):
        return f"<ext:RegionBoundary {STRUCTURE}>{shape}</ext:RegionBoundary>" + bag("ext:PersonInImage", [name])

    def point(x, y):
        return f"<ext:rbX>{x}</ext:rbX><ext:rbY>{y}</ext:rbY>"

    corners = [point(0.6, 0.5), point(0.7, 0.5), point(0.65, 0.8)]
    items = [
        region("Circle", point(0.65, 0.65) + "<ext:rbRx>0.04</ext:rbRx>"),
        region("Polygon", bag("ext:rbVertices", corners, f"<rdf:li {STRUCTURE}>")),
        region("Whole group", point(0.65, 0.65) + "<ext:rbRx>0.3</ext:rbRx>"),
        region("Damaged", point("nan", "left")),
    ]
    Image.fromarray(RGB).save("in.jpg", xmp=xmp(bag("ext:ImageRegion", items, f"<rdf:li {STRUCTURE}>")))
    packet = read_photo("in.jpg").filled(RGB, painted(FACES["Removed Zoë"])).info["xmp"]
    assert re.findall(rb"<rdf:li>(.*?)<", packet) == [b"Whole group", b"Damaged"]


@pytest.mark.parametrize("ending", ENDINGS)
def test_iptc_is_kept_without_its_preview(inpaint, ending):
    sets = [(116, "© Zoë".encode("cp1252")), (120, b"Tea & cake"), (25, b"cup"), (25, b"table"), (202, b"a preview")]
    Image.fromarray(RGB).save("in.jpg", extra=iptc_segment(sets))
    assert inpaint(f"in.jpg -o out.{ending}") == 0 and b"a preview" not in Path(f"out.{ending}").read_bytes()
    saved = Image.open(f"out.{ending}")
    if ending == "jpg":
        kept = IptcImagePlugin.getiptcinfo(saved)
        assert (kept[2, 116], kept[2, 120], kept[2, 25]) == (sets[0][1], b"Tea & cake", [b"cup", b"table"])
    else:
        tree = ElementTree.fromstring(saved.info["xmp"])
        kept = [
            [own.text for own in tree.findall(f".//dc:{key}/*/*", SPACES)]
            for key in ("rights", "description", "subject")
        ]
        assert kept == [["© Zoë"], ["Tea & cake"], ["cup", "table"]]
    assert inpaint("in.jpg --no-metadata -o bare.jpg") == 0 and b"cake" not in Path("bare.jpg").read_bytes()


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_hdr_light_levels_are_kept(inpaint, dtype):
    display = struct.pack(">8H2I", 35400, 14600, 8500, 39850, 6550, 2300, 15635, 16450, 10**7, 1)
    chunks = {b"cICP": bytes([9, 16, 0, 1]), b"mDCV": display, b"cLLI": struct.pack(">2I", 10**7, 4 * 10**6)}
    added = io.BytesIO()
    for name, content in chunks.items():
        PngImagePlugin.putchunk(added, name, content)
    plain = cv2.imencode(".png", RGB.astype(dtype))[1].tobytes()
    Path("in.png").write_bytes(plain[:33] + added.getvalue() + plain[33:])
    assert inpaint("in.png -o out.png") == inpaint("in.png -o out.heic") == inpaint("out.heic -o back.png") == 0
    for name in ("out.png", "back.png"):
        Image.open(name).verify()
        assert all(kind + content in Path(name).read_bytes().partition(b"IDAT")[0] for kind, content in chunks.items())


def small_picture(kind):
    Image.fromarray(RGB[:24, :24]).save(file := io.BytesIO(), kind)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["JPEG", "BMP"])
def test_pictures_in_exif_and_xmp_are_dropped(inpaint, kind):
    picture, exif = small_picture(kind), Image.Exif()
    lines, caption = base64.encodebytes(picture).decode(), "A long caption about a cup of coffee. " * 30
    exif[IFD.Exif] = {
        0xC7A1: picture,
        0xC7A2: tuple(picture),
        0xC7A3: lines,
        Base.UserComment: b"ASCII\0\0\0" + lines.encode(),
    } | {Base.LensModel: "A lens", Base.ExifVersion: b"0232"}
    exif[IFD.GPSInfo], exif[Base.ImageDescription] = {1: "N", 0x77: picture}, caption
    indented = lines.replace("\n", "\n    ")
    packet = xmp(f"<own:A>{indented}</own:A><own:Note>{caption}</own:Note>", f'own:B="{lines}" own:Rating="4"')
    Image.fromarray(RGB).save("in.jpg", exif=exif, xmp=packet)
    assert len(Image.open("in.jpg").getexif().get_ifd(IFD.Exif)) == 6 and inpaint("in.jpg -o out.jpg") == 0
    saved = Image.open("out.jpg")
    kept = saved.getexif()
    assert kept.get_ifd(IFD.Exif) == {Base.LensModel: "A lens", Base.ExifVersion: b"0232"}
    assert kept.get_ifd(IFD.GPSInfo) == {1: "N"} and kept[Base.ImageDescription] == caption
    assert set(re.findall(rb"own:(\w+)", saved.info["xmp"])) == {b"Note", b"Rating"}


def with_second_picture(mark):
    Image.fromarray(RGB).save("in.jpg", "MPO", save_all=True, append_images=[Image.fromarray(RGB[..., 0])])
    Path("in.jpg").write_bytes(Path("in.jpg").read_bytes() + bytes(2**20) + mark)


def with_trailer(trailer):
    Image.fromarray(RGB).save("in.jpg")
    Path("in.jpg").write_bytes(Path("in.jpg").read_bytes() + bytes(2**20) + trailer)


def marked(attributes):
    Image.fromarray(RGB).save("in.jpg", xmp=xmp(attributes=attributes))


@pytest.mark.parametrize(
    ("write", "mark", "dropped"),
    [
        (marked, 'GCamera:MotionPhoto="1"', "the motion photo's video"),
        (marked, 'hdrgm:Version="1.0" GDepth:Format="RangeInverse"', "the depth map and the HDR gain map"),
        (with_second_picture, b"urn:com:apple:photo:2020:aux:hdrgainmap", "the HDR gain map"),
        (with_trailer, b"MotionPhoto_Data a clip SEFT", "the motion photo's video"),
        (marked, 'GCamera:MotionPhoto="0"', None),
    ],
)
def test_one_warning_names_what_was_dropped_from_the_photo(inpaint, capsys, tiny_pipe, write, mark, dropped):
    write(mark)
    told = [f"the result leaves out {dropped} of image 'in.jpg', which could show what was removed"] * bool(dropped)
    with warnings.catch_warnings(action="always"):
        assert inpaint("in.jpg -o out.jpg") == 0
        assert capsys.readouterr().err.splitlines() == [f"incondiff: warning: {line}" for line in told]
    with warnings.catch_warnings(record=True, action="always") as caught:
        save_photo(read_photo("in.jpg"), "copy.png")
        tiny_pipe("out.jpg", "mask.png", "in.jpg")  # A result has none, and a view's are not missed.
    assert [str(own.message) for own in caught if own.category is DroppedDataWarning] == told

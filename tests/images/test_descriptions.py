"""Keywords, captions and sizes stay true, and lose nothing but what was removed."""

import re
from pathlib import Path
from xml.sax.saxutils import quoteattr

import pytest
from images.test_canvas import PLACE, panorama
from images.test_metadata import ENDINGS, FACES, RGB, STRUCTURE, bag, iptc_segment, painted, regions, xmp
from PIL import Image, IptcImagePlugin
from PIL.ExifTags import Base

from incondiff_diffusers.images import Photo, read_photo, save_photo
from incondiff_diffusers.images.exif import load_exif
from incondiff_diffusers.images.texts import xmp_value
from incondiff_diffusers.images.xmp import parse, serialised

NAME = "Removed Zoë"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def without_face(elements="", attributes="", name=NAME, staying="Ada Stays", **options):
    faces = regions("mwg").replace(NAME, name).replace("Ada Stays", staying)
    Image.fromarray(RGB).save("in.jpg", xmp=xmp(faces + elements, attributes), **options)
    return read_photo("in.jpg").filled(RGB, painted(FACES[NAME]))


def properties(packet):
    """All that a packet says, apart from its regions."""
    return re.sub(rb"<mwg-rs:Regions.*</mwg-rs:Regions>", b"", serialised(parse(packet)))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("Zoë, beach, holiday", "beach, holiday"),
        ("beach;Zoë;Bob", "beach;Bob"),
        ("beach, Zoë", "beach"),
        ("People|Zoë, People|Bob", "People|Bob"),
        ("People/Zoë/Birthday", "People/Birthday"),
        ("Zoë Smith, Zoë's dog, AC/DC", "Zoë Smith, Zoë's dog, AC/DC"),
        ("Smith, Zoë; Zoë", "Smith, Zoë"),
        ("<A><B>Zoë<B>Bob</B></B><B>Paris</B></A>", "<A><B>Bob</B><B>Paris</B></A>"),
    ],
)
def test_only_the_name_goes_from_a_list_a_path_or_a_tree_in_one_text(before, after):
    exif = Image.Exif()
    exif[Base.XPKeywords] = before.encode("utf-16-le")
    keywords = iptc_segment([(25, before.encode())])
    photo = without_face("", f"own:Keywords={quoteattr(before)}", "Zoë", "Smith, Zoë", exif=exif, extra=keywords)
    assert parse(photo.info["xmp"]).getElementsByTagName("rdf:Description")[0].getAttribute("own:Keywords") == after
    assert load_exif(photo.info["exif"])[Base.XPKeywords].decode("utf-16-le") == f"{after}\0"
    assert photo.info["iptc"].texts[25] == [after.encode()]


def test_a_name_with_a_comma_goes_whole():
    photo = without_face(bag("dc:subject", ["Smith, Zoë", "Smith", "cup; Smith, Zoë"]), name="Smith, Zoë")
    assert properties(photo.info["xmp"]) == properties(xmp(bag("dc:subject", ["Smith", "cup"])))


@pytest.mark.parametrize("as_attribute", [False, True])
def test_only_the_name_goes_from_a_keyword_tree(as_attribute):
    def node(keyword, *children):
        below = f"<own:Children><rdf:Bag>{''.join(children)}</rdf:Bag></own:Children>" if children else ""
        if as_attribute:
            return f'<rdf:li><rdf:Description own:Keyword="{keyword}">{below}</rdf:Description></rdf:li>'
        return f"<rdf:li {STRUCTURE}><own:Keyword>{keyword}</own:Keyword>{below}</rdf:li>"

    def tree(*people):
        roots = node("People", *people) + node("Places", node("Paris"))
        return f"<own:Keywords {STRUCTURE}><own:Hierarchy><rdf:Bag>{roots}</rdf:Bag></own:Hierarchy></own:Keywords>"

    photo = without_face(tree(node(NAME, node("Birthday"), node(NAME)), node("Bob")))
    assert properties(photo.info["xmp"]) == properties(xmp(tree(node("Birthday"), node("Bob"))))


def test_a_person_goes_with_their_details_and_from_a_pngs_keywords():
    def people(*names):
        person = "<ext:PersonName><rdf:Alt><rdf:li>{0}</rdf:li></rdf:Alt></ext:PersonName><own:Id>{0}'s</own:Id>"
        return bag("ext:PersonInImageWDetails", map(person.format, names), f"<rdf:li {STRUCTURE}>")

    info = {"xmp": xmp(regions("mwg") + people(NAME, "Bob")), "text": {"Keywords": f"{NAME}, cup"}}
    info = Photo(RGB, None, info).filled(RGB, painted(FACES[NAME])).info
    assert properties(info["xmp"]) == properties(xmp(people("Bob"))) and info["text"] == {"Keywords": "cup"}


@pytest.mark.parametrize(
    ("elements", "attributes"),
    [
        ("", 'own:provenance="https://manifests.example/1"'),
        ("<own:provenance>self#jumbf=/c2pa/manifests</own:provenance>", ""),
        ('<own:provenance rdf:resource="https://manifests.example/1"/>', ""),
    ],
)
def test_the_link_to_a_provenance_manifest_is_dropped(elements, attributes):
    owners = "<dc:provenance>A gift of the artist</dc:provenance>"
    Image.fromarray(RGB).save("in.jpg", xmp=xmp(owners + elements, attributes))
    save_photo(read_photo("in.jpg"), "out.jpg")
    assert b"manifests" not in Path("out.jpg").read_bytes() and owners.encode() in Path("out.jpg").read_bytes()


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(("caption", "code_page"), [("Москва", "cp1251"), ("東京", "cp932"), ("東京", "iso2022-jp")])
def test_iptc_in_another_code_page_keeps_its_bytes_through_every_format(ending, caption, code_page):
    Image.fromarray(RGB).save("in.jpg", extra=iptc_segment([(120, caption.encode(code_page)), (116, b"Ada")]))
    for pixels in (RGB, RGB / 255):
        save_photo(Photo(pixels, None, read_photo("in.jpg").info), f"out.{ending}", force=True)
        save_photo(read_photo(f"out.{ending}"), "back.jpg", force=True)
        saved = Image.open("back.jpg")
        assert IptcImagePlugin.getiptcinfo(saved) == {
            (2, 0): b"\0\4",
            (2, 120): caption.encode(code_page),
            (2, 116): b"Ada",
        }
        assert b"dc:description" not in saved.info.get("xmp", b"")


def test_a_name_goes_from_keywords_in_another_code_page():
    keywords = iptc_segment([(25, word.encode("cp1251")) for word in ("Зоя", "Москва", "Зоя, чай")])
    save_photo(without_face(name="Зоя", extra=keywords), "out.jpg")
    kept = IptcImagePlugin.getiptcinfo(Image.open("out.jpg"))[2, 25]
    assert [word.decode("cp1251") for word in kept] == ["Москва", "чай"]


@pytest.mark.parametrize("ending", ENDINGS)
def test_xmp_has_the_true_size_after_a_turn_and_a_resize(ending):
    def sizes(photo):
        return [int(xmp_value(photo.info["xmp"], name)) for name in ("PixelXDimension", "ImageLength", "ImageWidth")]

    exif = Image.Exif()
    exif[Base.Orientation] = 6
    source = bag("own:Pantry", ["<own:ImageWidth>4000</own:ImageWidth>"], f"<rdf:li {STRUCTURE}>")
    packet = xmp(f"<own:ImageLength>100</own:ImageLength>{source}", 'own:PixelXDimension="200"')
    save_photo(Photo(RGB, None, {"exif": exif.tobytes(), "xmp": packet}), f"in.{ending}")
    photo = read_photo(f"in.{ending}")
    assert sizes(photo) == [100, 200, 4000]
    assert sizes(photo.resized((50, 100))) == [50, 100, 4000]


def test_a_resized_panorama_keeps_its_place():
    packet = panorama(100, 50, 200, 100, 800, 400).resized((100, 50)).info["xmp"]
    names = *PLACE, "FullPanoWidthPixels", "FullPanoHeightPixels"
    assert [int(xmp_value(packet, name)) for name in names] == [50, 25, 100, 50, 400, 200]

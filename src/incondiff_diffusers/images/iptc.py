"""IPTC's captions, credits and keywords. Their code page is seldom given, so they are kept as bytes."""

import re
import struct
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from xml.sax.saxutils import escape

from PIL import IptcImagePlugin
from PIL.ExifTags import Base

from ..base.warnings import DroppedDataWarning
from .exif import load_exif
from .texts import holds_picture
from .xmp import RDF, nodes_in, parse, serialised

_KEYWORDS = 25
_TEXTS = {*range(3, 125), *range(126, 200)}
"""The data sets that hold text. The others are the record's version, a caption as pixels and a preview."""
_UTF8 = b"\x1b%G"
_CODE_PAGES = (
    *("utf-8", "cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("cp932", "gbk", "cp949", "cp950", "mac-roman", "mac-cyrillic", "koi8-r", "iso8859-2", "iso8859-5"),
)
"""Those in which a name is looked for among the keywords."""
_OTHER_SCRIPT = re.compile(rb"[\x80-\xff]{3}|\x1b")
"""Western words have a letter with an accent here and there. Other scripts give runs of high bytes, or escapes."""
_SPACES = {
    "dc": "http://purl.org/dc/elements/1.1/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
}
_PROPERTIES = {
    5: "dc:title",
    _KEYWORDS: "dc:subject",
    40: "photoshop:Instructions",
    80: "dc:creator",
    85: "photoshop:AuthorsPosition",
    90: "photoshop:City",
    92: "Iptc4xmpCore:Location",
    95: "photoshop:State",
    100: "Iptc4xmpCore:CountryCode",
    101: "photoshop:Country",
    103: "photoshop:TransmissionReference",
    105: "photoshop:Headline",
    110: "photoshop:Credit",
    115: "photoshop:Source",
    116: "dc:rights",
    120: "dc:description",
    122: "photoshop:CaptionWriter",
}
_LISTS = {5: "Alt", _KEYWORDS: "Bag", 80: "Seq", 116: "Alt", 120: "Alt"}


@dataclass(frozen=True)
class Iptc:
    texts: dict[int, list[bytes]]
    """The values of each data set in the application record, by its number."""
    character_set: bytes | None = None
    """The ISO 2022 escape by which the file names its encoding."""

    @property
    def is_unicode(self) -> bool:
        """Many programs write UTF-8 without saying so."""
        return all(_is_utf8(value) for values in self.texts.values() for value in values)

    def readable(self) -> dict[int, list[str]]:
        """The texts that are UTF-8 or look Western, without the characters that XML cannot hold."""
        legacy = [value for values in self.texts.values() for value in values if not _is_utf8(value)]
        is_western = not any(map(_OTHER_SCRIPT.search, legacy))
        return {
            number: [_decoded(value) for value in values if is_western or _is_utf8(value)]
            for number, values in self.texts.items()
        }

    def with_keywords_edited(self, edit: Callable[[str], str]) -> "Iptc":
        """This record with each keyword passed through `edit`. One of which nothing is left goes."""
        keywords = [_edited(keyword, edit) for keyword in self.texts.get(_KEYWORDS, ())]
        return replace(self, texts=self.texts | {_KEYWORDS: list(filter(None, keywords))})

    def to_bytes(self) -> bytes:
        """The data sets as a file holds them, or nothing if a text is too long for one."""
        character_set = self.character_set or (_UTF8 if self.is_unicode else None)
        sets = [(1, 90, character_set)] if character_set else []
        sets.append((2, 0, b"\0\4"))
        sets += [(2, number, value) for number, values in self.texts.items() for value in values]
        if any(len(value) >= 2**15 for *_, value in sets):
            return b""
        return b"".join(
            struct.pack(">BBBH", 0x1C, record, number, len(value)) + value for record, number, value in sets
        )


def iptc_of(image: Any, label: str) -> Iptc | None:
    """The texts in a Pillow image's IPTC data."""
    try:
        found = IptcImagePlugin.getiptcinfo(image) or _in_exif(image)
    except (OSError, SyntaxError, struct.error):
        warnings.warn(f"{label} has damaged IPTC data, which the result will not carry", DroppedDataWarning, 2)
        return None
    texts = {}
    for (record, number), values in found.items():
        if record == 2 and number in _TEXTS:
            listed = values if isinstance(values, list) else [values]
            texts[number] = [value for value in listed if value and not holds_picture(value)]
    if not texts:
        return image.info.get("iptc")
    character_set = found.get((1, 90))
    return Iptc(texts, character_set if isinstance(character_set, bytes) else None)


def jpeg_segment(iptc: Iptc) -> bytes:
    """An APP13 segment with the texts, or nothing if they do not fit into one."""
    data = iptc.to_bytes()
    block = b"Photoshop 3.0\0" + struct.pack(">4sHHI", b"8BIM", 0x404, 0, len(data)) + data + bytes(len(data) % 2)
    if not data or 2 + len(block) >= 2**16:
        return b""
    return struct.pack(">HH", 0xFFED, 2 + len(block)) + block


def exif_with_iptc(block: bytes | None, iptc: Iptc) -> bytes:
    """An EXIF block with the texts' own bytes, in the tag where a TIFF has them."""
    exif = load_exif(block)
    exif[Base.IPTCNAA] = iptc.to_bytes()
    return exif.tobytes()


def xmp_with_iptc(packet: bytes | None, iptc: Iptc) -> bytes:
    """An XMP packet with those of the readable texts that it does not have yet."""
    document = parse(packet or f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{RDF}"/></x:xmpmeta>')
    present = {(node.namespaceURI, node.localName) for node in nodes_in(document)}
    texts = iptc.readable()
    added = ""
    for number, name in _PROPERTIES.items():
        prefix, local = name.split(":")
        if texts.get(number) and (_SPACES[prefix], local) not in present:
            added += f"<{name}>{_xmp_value(texts[number], _LISTS.get(number))}</{name}>"
    spaces = "".join(f' xmlns:{prefix}="{space}"' for prefix, space in (_SPACES | {"rdf": RDF}).items())
    description = parse(f'<rdf:Description rdf:about=""{spaces}>{added}</rdf:Description>').documentElement
    for root in document.getElementsByTagNameNS(RDF, "RDF")[:1] if added else ():
        root.appendChild(document.importNode(description, True))
    return serialised(document)


def _xmp_value(texts: list[str], list_kind: str | None) -> str:
    if list_kind is None:
        return escape(texts[0])
    language = ' xml:lang="x-default"' if list_kind == "Alt" else ""
    items = "".join(f"<rdf:li{language}>{escape(text)}</rdf:li>" for text in texts)
    return f"<rdf:{list_kind}>{items}</rdf:{list_kind}>"


def _in_exif(image: Any) -> dict[tuple[int, int], Any]:
    """The data sets that `exif_with_iptc` writes. Pillow looks for them only in a TIFF."""
    data = image.getexif().get(Base.IPTCNAA)
    found: dict[tuple[int, int], Any] = {}
    while isinstance(data, bytes) and data.startswith(b"\x1c"):
        record, number, length = struct.unpack_from(">xBBH", data)
        found.setdefault((record, number), []).append(data[5 : 5 + length])
        data = data[5 + length :]
    return {key: values[0] if len(values) == 1 else values for key, values in found.items()}


def _edited(keyword: bytes, edit: Callable[[str], str]) -> bytes:
    for code_page in _CODE_PAGES:
        with suppress(UnicodeError):
            text = keyword.decode(code_page)
            if (edited := edit(text)) != text:
                return edited.encode(code_page)
    return keyword


def _is_utf8(value: bytes) -> bool:
    """ISO 2022's Japanese has only 7 bits, and is told by its escapes."""
    return value.decode(errors="replace").encode() == value and b"\x1b" not in value


def _decoded(value: bytes) -> str:
    text = value.decode("utf-8" if _is_utf8(value) else "cp1252", "replace")
    return re.sub("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", "", text)

"""IPTC's captions, credits and keywords. A JPEG keeps them as they came, and other formats as XMP."""

import struct
import warnings
from typing import Any
from xml.sax.saxutils import escape

from PIL import IptcImagePlugin

from ..base.warnings import DroppedDataWarning
from .texts import holds_picture
from .xmp import RDF, nodes_in, parse, serialised

Iptc = dict[int, list[str]]
"""The texts of each data set in the application record, by its number."""

KEYWORDS = 25
_TEXTS = {*range(3, 125), *range(126, 200)}
"""The data sets that hold text. The others are the record's version, a caption as pixels and a preview."""
_UTF8 = b"\x1b%G"
_SPACES = {
    "dc": "http://purl.org/dc/elements/1.1/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
}
_PROPERTIES = {
    5: "dc:title",
    KEYWORDS: "dc:subject",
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
_LISTS = {5: "Alt", KEYWORDS: "Bag", 80: "Seq", 116: "Alt", 120: "Alt"}


def iptc_of(image: Any, label: str) -> Iptc:
    """The texts in a Pillow image's IPTC data."""
    try:
        found = IptcImagePlugin.getiptcinfo(image) or {}
    except (OSError, SyntaxError, struct.error):
        warnings.warn(f"{label} has damaged IPTC data, which the result will not carry", DroppedDataWarning, 2)
        return {}
    iptc = Iptc(image.info.get("iptc", {}))
    for (record, number), values in found.items():
        if record == 2 and number in _TEXTS:
            listed = values if isinstance(values, list) else [values]
            iptc[number] = [_decoded(value) for value in listed if value and not holds_picture(value)]
    return iptc


def jpeg_segment(iptc: Iptc) -> bytes:
    """An APP13 segment with the texts in UTF-8, or nothing if they do not fit into one."""
    sets = [(1, 90, _UTF8), (2, 0, b"\0\4")]
    sets += [(2, number, text.encode()) for number, texts in iptc.items() for text in texts]
    if sum(5 + len(value) for *_, value in sets) >= 2**15:
        return b""
    data = b"".join(struct.pack(">BBBH", 0x1C, record, number, len(value)) + value for record, number, value in sets)
    block = b"Photoshop 3.0\0" + struct.pack(">4sHHI", b"8BIM", 0x404, 0, len(data)) + data + bytes(len(data) % 2)
    return struct.pack(">HH", 0xFFED, 2 + len(block)) + block


def with_iptc(packet: bytes | None, iptc: Iptc) -> bytes:
    """An XMP packet with those of the texts that it does not have yet."""
    document = parse(packet or f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{RDF}"/></x:xmpmeta>')
    present, added = {(node.namespaceURI, node.localName) for node in nodes_in(document)}, ""
    for number, name in _PROPERTIES.items():
        prefix, local = name.split(":")
        if (texts := [escape(text) for text in iptc.get(number, ())]) and (_SPACES[prefix], local) not in present:
            kind = _LISTS.get(number)
            items = "".join(f"""<rdf:li{' xml:lang="x-default"' * (kind == "Alt")}>{own}</rdf:li>""" for own in texts)
            added += f"<{name}>{f'<rdf:{kind}>{items}</rdf:{kind}>' if kind else texts[0]}</{name}>"
    spaces = "".join(f' xmlns:{prefix}="{space}"' for prefix, space in (_SPACES | {"rdf": RDF}).items())
    description = parse(f'<rdf:Description rdf:about=""{spaces}>{added}</rdf:Description>').documentElement
    for root in document.getElementsByTagNameNS(RDF, "RDF")[:1] if added else ():
        root.appendChild(document.importNode(description, True))
    return serialised(document)


def _decoded(value: bytes) -> str:
    """The text, without characters that XML cannot hold. Many programs write UTF-8 without saying so."""
    try:
        text = value.decode()
    except UnicodeDecodeError:
        text = value.decode("cp1252", "replace")
    return "".join(own for own in text if (own >= " " or own in "\t\r\n") and own not in "\ufffe\uffff")

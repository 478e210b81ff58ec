"""XMP and PNG text: keep what describes the photo, and drop what holds a picture or points to one."""

import re
import warnings
from collections.abc import Mapping
from typing import Any
from xml.dom import minidom
from xml.parsers.expat import ExpatError

_PICTURE_SPACES = re.compile(
    r"xap/1\.0/g/img|xmp/note|hdr-gain-map|HDRGainMap|pixeldatainfo|depthData|xdm\.org"
    r"|google\.com/photos/(dd/|1\.0/(image|depthmap|audio|container|focus))"
)
_PICTURE_NAMES = re.compile(r"Thumbnail|MotionPhoto|MicroVideo|^Orientation$")
_ENCODED = re.compile(r"[A-Za-z0-9+/=\r\n]{400}")
"""Base64 or hexadecimal data."""
_PICTURE_KEYS = "XML:com.adobe.xmp", "Raw profile", "Thumb::", "exif:thumbnail", "exif:Orientation"


def clean_xmp(packet: bytes | str | None, label: str) -> bytes | None:
    if not packet:
        return None
    try:
        document = minidom.parseString((packet.encode() if isinstance(packet, str) else packet).strip(b"\0 \r\n"))
    except ExpatError:
        warnings.warn(f"{label} has damaged XMP data, which the result will not carry", stacklevel=2)
        return None
    for element in document.getElementsByTagName("*"):
        for attribute in list(element.attributes.values()):
            if attribute.prefix != "xmlns" and _is_picture(attribute, attribute.value):
                element.removeAttribute(attribute.name)
        text = "".join(node.nodeValue or "" for node in element.childNodes)
        if element.parentNode is not None and _is_picture(element, text):
            element.parentNode.removeChild(element)
    return document.toxml().removeprefix('<?xml version="1.0" ?>').encode()


def clean_text(text: Mapping[str, str]) -> dict[str, str]:
    return {
        key: str(value)
        for key, value in text.items()
        if not key.startswith(_PICTURE_KEYS) and not _ENCODED.search(value)
    }


def xmp_value(packet: bytes | None, name: str) -> str | None:
    """A simple property, whether it is written as an attribute or as an element."""
    found = re.search(rf""":{name}(?:\s*=\s*["']|>)\s*([^"'<\s]*)""", (packet or b"").decode())
    return found[1] if found else None


def _is_picture(node: Any, value: str) -> bool:
    return bool(
        _PICTURE_SPACES.search(node.namespaceURI or "")
        or _PICTURE_NAMES.search(node.localName)
        or _ENCODED.search(value)
    )

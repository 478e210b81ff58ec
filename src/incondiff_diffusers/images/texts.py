"""XMP and PNG text: keep what describes the photo, and drop what holds a picture or points to one."""

import re
import warnings
from collections.abc import Mapping
from typing import Any
from xml.parsers.expat import ExpatError

from ..base.warnings import DroppedDataWarning
from .xmp import nodes_in, parse, remove, serialised, text_of

_PICTURE_SPACES = re.compile(
    r"xap/1\.0/g/img|xmp/note|hdr-gain-map|HDRGainMap|pixeldatainfo|depthData|xdm\.org"
    r"|google\.com/photos/(dd/|1\.0/(image|depthmap|audio|container|focus))"
)
_PICTURE_NAMES = re.compile(r"Thumbnail|MotionPhoto|MicroVideo|^Orientation$")
_ENCODED = re.compile(r"(?:[A-Za-z0-9+/=_-]{20,}+(?:\s|\\[rn]|&#\w+;)*+)++")
"""Base64 or hexadecimal data, in one line or in many."""
_SHORTEST_ENCODED = 400
"""The fewest characters that count as a picture. Fewer drop a list of checksums, and more keep a thumbnail."""
_PICTURE_STARTS = re.compile("\xff\xd8\xff[\xc0-\xfe]|\x89PNG|WEBPVP8|GIF8[79]a|/9j/[24]|iVBORw0KGgo")
"""How JPEG, PNG, WebP and GIF files begin, and the first two in base64."""
_PICTURE_KEYS = (
    "XML:com.adobe.xmp",
    "Raw profile",
    "Thumb::",
    "exif:thumbnail",
    "exif:Orientation",
    "dcterms:provenance",
)
_LINK = re.compile(r"://|jumbf|urn:|\.c2pa", re.IGNORECASE)


def clean_xmp(packet: bytes | str | None, label: str) -> bytes | None:
    if not packet:
        return None
    try:
        document = parse(packet)
    except ExpatError:
        warnings.warn(f"{label} has damaged XMP data, which the result will not carry", DroppedDataWarning, 2)
        return None
    for node in [node for node in nodes_in(document) if _is_picture(node) or _is_manifest_link(node)]:
        remove(node)
    return serialised(document)


def clean_text(text: Mapping[str, str]) -> dict[str, str]:
    return {
        key: str(value) for key, value in text.items() if not key.startswith(_PICTURE_KEYS) and not holds_picture(value)
    }


def holds_picture(value: str | bytes) -> bool:
    """Whether what should be text holds a picture's file, or encoded data that is long enough to be one."""
    text = (value.decode("latin-1") if isinstance(value, bytes) else value).replace("\0", "")
    return bool(_PICTURE_STARTS.search(text)) or any(len(run) >= _SHORTEST_ENCODED for run in _ENCODED.findall(text))


def xmp_value(packet: bytes | None, name: str) -> str | None:
    """A simple property, whether it is written as an attribute or as an element."""
    found = re.search(rf""":{name}(?:\s*=\s*["']|>)\s*([^"'<\s]*)""", (packet or b"").decode())
    return found[1] if found else None


def _is_picture(node: Any) -> bool:
    return bool(
        _PICTURE_SPACES.search(node.namespaceURI or "")
        or _PICTURE_NAMES.search(node.localName)
        or holds_picture(text_of(node))
    )


def _is_manifest_link(node: Any) -> bool:
    """Whether it is C2PA's link to a manifest, which holds a thumbnail. A record of past owners has the same name."""
    if node.localName != "provenance":
        return False
    parts = nodes_in(node) if node.nodeType == node.ELEMENT_NODE else [node]
    return any(_LINK.search(text_of(part)) for part in parts)

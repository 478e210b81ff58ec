"""A phone's further pictures in a photo's file. They can show what was removed, so they go, with a warning."""

import os
import re
import warnings
from typing import IO, Any

from ..base.warnings import DroppedDataWarning

_IN_XMP = {
    "motion photo's video": rb""":(MotionPhoto|MicroVideo)(=["']|>)1|Semantic(=["']|>)MotionPhoto""",
    "HDR gain map": rb"""hdrgm:\w|HDRGainMap:\w|Semantic(=["']|>)GainMap""",
    "depth map": rb"""GDepth:\w|DepthMap:\w|Semantic(=["']|>)Depth""",
}
_IN_FILE = {
    "motion photo's video": (b"MotionPhoto_Data",),
    "HDR gain map": (b"urn:iso:std:iso:ts:21496", b"aux:hdrgainmap", b"hdrgm:GainMap", b"\0\0tmap"),
    "depth map": (b"auxid:2", b"auxiliary:depth", b"ns.apple.com/depthData", b"DualShot_DepthMap"),
}


def extras_of(image: Any, file: IO[bytes] | None, header: bytes, label: str) -> str | None:
    """What a Pillow image's file holds beside its picture, in the words of the warning."""
    packet = image.info.get("xmp") or b""
    packet = packet.encode() if isinstance(packet, str) else packet
    found = {name for name, pattern in _IN_XMP.items() if re.search(pattern, packet)}
    if image.format in ("JPEG", "MPO", "HEIF", "AVIF"):
        data = header + b"".join(segment for _, segment in getattr(image, "applist", ()))
        if file:
            file.seek(-4, os.SEEK_END)
            if "mp" in image.info or file.read() == b"SEFT":  # Further pictures, or Samsung's trailer, follow.
                file.seek(0)
                data = file.read()
        data = data.replace(packet, b"")  # It may declare a namespace that nothing uses.
        found |= {name for name, marks in _IN_FILE.items() if any(mark in data for mark in marks)}
    if image.info.get("depth_images"):
        found.add("depth map")
    if any("gainmap" in kind for kind in image.info.get("aux", ())):
        found.add("HDR gain map")
    return f"the {' and the '.join(sorted(found, key=str.lower))} of {label}" if found else image.info.get("extras")


def without_extras(info: dict[str, Any]) -> dict[str, Any]:
    """The `info` of a photo that is given out. A warning names what its file held that it does not."""
    if extras := info.get("extras"):
        message = f"the result leaves out {extras}, which could show what was removed"
        warnings.warn(message, DroppedDataWarning, stacklevel=3)
    return {key: value for key, value in info.items() if key != "extras"}

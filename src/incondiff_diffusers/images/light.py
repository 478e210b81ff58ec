"""HDR10's mastering display and light levels, which tell a viewer how to fit a picture's highlights to its screen."""

import io
import re
import struct
from typing import Any

from PIL import PngImagePlugin

Light = dict[str, tuple[int, ...]]
"""The numbers of PNG's chunks. `mDCV`: x and y of red, green, blue and white, then the most and the least light.
`cLLI`: the light of the brightest pixel, and the mean of the brightest frame."""

PER_NIT = 10_000
_LAYOUTS = {"mDCV": ">8H2I", "cLLI": ">2I"}
_LEVELS = "max_content_light_level", "max_pic_average_light_level"
_DISPLAY = "white_point_x", "white_point_y", "max_display_mastering_luminance", "min_display_mastering_luminance"


def light_of(image: Any, header: bytes) -> Light:
    """The light of a Pillow image whose file starts with `header`."""
    light = Light(image.info.get("light", {}))
    for name, layout in _LAYOUTS.items() if image.format == "PNG" else ():
        size = struct.calcsize(layout)  # The chunks' first drafts ended in a small letter.
        pattern = re.escape(struct.pack(">I", size)) + f"(?i:{name})(.{{{size}}})".encode()
        if chunk := re.search(pattern, header.partition(b"IDAT")[0], re.DOTALL):
            light[name] = struct.unpack(layout, chunk[1])
    if levels := image.info.get("content_light_level"):
        light["cLLI"] = tuple(PER_NIT * levels[key] for key in _LEVELS)
    if display := image.info.get("mastering_display_colour_volume"):
        green, blue, red = zip(display["display_primaries_x"], display["display_primaries_y"], strict=True)
        light["mDCV"] = *red, *green, *blue, *(display[key] for key in _DISPLAY)
    return light


def png_chunks(light: Light) -> bytes:
    file = io.BytesIO()
    for name, numbers in light.items():
        PngImagePlugin.putchunk(file, name.encode(), struct.pack(_LAYOUTS[name], *numbers))
    return file.getvalue()


def heic_options(light: Light) -> dict[str, Any]:
    """The light as pillow-heif takes it. HEIC lists green, blue and red, in that order."""
    options: dict[str, Any] = {}
    if levels := light.get("cLLI"):
        options["content_light_level"] = {key: round(own / PER_NIT) for key, own in zip(_LEVELS, levels, strict=True)}
    if display := light.get("mDCV"):
        places = display[2:6] + display[:2]
        primaries = {"display_primaries_x": places[::2], "display_primaries_y": places[1::2]}
        options["mastering_display_colour_volume"] = primaries | dict(zip(_DISPLAY, display[6:], strict=True))
    return options

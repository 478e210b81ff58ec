"""Spatial sound, whose channels are the parts of a sound field and belong to no speaker. They are never mixed."""

import math
from typing import Any

import av

UNDECODED = {"codec_whitelist": "none"}
"""Options that open a file with the layouts that it declares. FFmpeg otherwise replaces them with a decoder's."""
FIRST_ORDER = "ambisonic 1"


def is_ambisonic(layout: Any) -> bool:
    return any(channel.name.startswith("AMBI") for channel in layout.channels)


def true_layout(decoded: Any, declared: Any) -> Any:
    """The layout of a track, given as opened normally and `UNDECODED`. AAC cannot say that it is ambisonic; MP4 can."""
    layout = declared.codec_context.layout
    return layout if is_ambisonic(layout) else decoded.codec_context.layout


def mp4_tags(layout: Any) -> dict[str, str]:
    """The tags of a track from which FFmpeg writes the `SA3D` box, where players of 360° clips look."""
    return {"SA3D": layout.name} if is_ambisonic(layout) else {}


def in_standard_order(layout: Any) -> Any:
    """The layout with its parts by rising number, and then its stereo pair that turns with the head, if it has one."""
    parts = sum(channel.name.startswith("AMBI") for channel in layout.channels)
    pair = "+stereo" if layout.nb_channels > parts else ""
    return av.AudioLayout(f"ambisonic {math.isqrt(parts) - 1}{pair}")


def relabelled(sound: Any, layout: Any, label: Any) -> Any:
    """A frame whose channels are really `layout`, in standard order and under the `label` that an encoder takes."""
    samples = sound.to_ndarray()
    if sound.format.is_packed:
        samples = samples.reshape(-1, layout.nb_channels).T
    names = [channel.name for channel in layout.channels]
    order = [names.index(channel.name) for channel in in_standard_order(layout).channels]
    frame = av.AudioFrame.from_ndarray(samples[order].copy(), sound.format.planar.name, label.name)
    frame.rate = sound.rate
    frame.pts = sound.pts
    frame.time_base = sound.time_base
    return frame

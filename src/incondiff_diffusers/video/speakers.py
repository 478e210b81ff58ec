"""Layouts of sound: each channel stays with its speaker."""

from typing import Any

import av

_LAYOUTS = {
    "aac": ("mono", "stereo", "2.1", "3.0", "4.0", "quad", "5.0", "5.1", "7.1"),
    "libopus": ("mono", "stereo", "3.0", "quad", "5.0", "5.1", "6.1", "7.1"),
}
"""The layouts that a decoder tells apart in each codec, with the fewest channels first."""


def named(layout: Any) -> Any:
    """The layout, or where it only counts its channels, the usual one for that many, as players assume."""
    is_counted = all(channel.name == "NONE" for channel in layout.channels)
    return av.AudioLayout(f"{layout.nb_channels}c") if is_counted and layout.nb_channels <= 8 else layout


def speakers(layout: Any) -> set[str]:
    """The names of a layout's speakers. A single surround pair is the same at the side as at the back."""
    names = {channel.name for channel in named(layout).channels}
    return names if "BL" in names else {{"SL": "BL", "SR": "BR"}.get(name, name) for name in names}


def is_kept(layout: Any, written: Any) -> bool:
    """Whether a track is still that `layout`. From a bare count, players agree only on 5.1 and 7.1."""
    return written.name == layout.name or (layout.nb_channels in (6, 8) and speakers(written) == speakers(layout))


def layout_in(codec: str, layout: Any) -> Any:
    """The smallest layout of a codec that has all the speakers of `layout`, or else its largest, to mix them into."""
    if codec not in _LAYOUTS:
        return named(layout)
    options = [av.AudioLayout(name) for name in _LAYOUTS[codec]]
    return next((option for option in options if speakers(layout) <= speakers(option)), options[-1])

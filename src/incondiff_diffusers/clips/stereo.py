"""The marking of a 3D clip, which tells a player how each frame holds the views of the two eyes."""

import struct
from dataclasses import dataclass
from typing import Any

_FLAT = 0
_SIDE_BY_SIDE = 1
_TOP_AND_BOTTOM = 2
"""Values of FFmpeg's `AVStereo3DType`."""

_MATROSKA_MODES = {_SIDE_BY_SIDE: ("left_right", "right_left"), _TOP_AND_BOTTOM: ("top_bottom", "bottom_top")}
_H264_ARRANGEMENTS = {_SIDE_BY_SIDE: 3, _TOP_AND_BOTTOM: 4}


@dataclass(frozen=True)
class Packing:
    kind: int
    is_right_first: bool

    @property
    def is_halved(self) -> bool:
        """Whether each eye has one half of the frame. Other kinds may keep a view in a layer that is not decoded."""
        return self.kind in (_SIDE_BY_SIDE, _TOP_AND_BOTTOM)

    @property
    def fits_mp4_box(self) -> bool:
        """Whether the `st3d` box, which headsets read, can say it."""
        return self.is_halved and not self.is_right_first

    def matroska_tags(self) -> dict[str, str]:
        return {"stereo_mode": _MATROSKA_MODES[self.kind][self.is_right_first]}

    def x264_options(self) -> dict[str, str]:
        """They put the marking into the picture track itself. x264 can only say that the left view is first."""
        return {} if self.is_right_first else {"x264-params": f"frame-packing={_H264_ARRANGEMENTS[self.kind]}"}


def packing_of(frame: Any) -> Packing | None:
    """The marking of a decoded frame, whether it came from the container or the track. None if it is not 3D."""
    data = frame.side_data.get("STEREO3D")
    if data is None:
        return None
    kind, flags = struct.unpack_from("2i", bytes(data))
    return None if kind == _FLAT else Packing(kind, is_right_first=bool(flags & 1))

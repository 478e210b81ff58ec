"""Remove things from a video. Importing this does not import torch.

A clip is read (`clip`), masked (`masks` or `finding`), surveyed for camera motion and views (`survey`), filled through
a window of frames (`filling`, on `motion` and `propagation`) and written (`writer`).
"""

from ..base import require

require("av", "video", "Video")

from ..clips.clip import Clip  # noqa: E402
from .folders import FrameFolder  # noqa: E402
from .run import VideoResult, inpaint_video  # noqa: E402
from .writer import check_video_output  # noqa: E402

__all__ = ["Clip", "FrameFolder", "VideoResult", "check_video_output", "inpaint_video"]

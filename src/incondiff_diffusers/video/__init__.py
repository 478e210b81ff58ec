"""Remove things from a video. Importing this does not import torch.

A clip is read (`clip`), masked (`masks` or `tracking`), surveyed for camera motion and views (`survey`), filled through
a window of frames (`filling`, on `motion` and `carry`) and written (`writer`).
"""

from ..images import InputError

try:
    import av  # noqa: F401
except ImportError as error:
    raise InputError('Video needs PyAV: run `pip install ".[video]"` in a clone') from error

from .clip import Clip
from .run import VideoResult, inpaint_video
from .writer import VideoWarning, check_video_output

__all__ = ["Clip", "VideoResult", "VideoWarning", "check_video_output", "inpaint_video"]

"""The one way in which a video is opened. It needs PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av

from .errors import InputError

# Playlists are left out: they would make FFmpeg open whatever they name.
_FORMATS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,dv,nut,ivf,h264,hevc,yuv4mpegpipe,gif,apng"


@contextmanager
def open_video(path: Path, label: str) -> Iterator[Any]:
    """The main picture track of a local file. Its `container` has the others."""
    options = {"protocol_whitelist": "file", "format_whitelist": _FORMATS}
    try:
        container = av.open(f"file:{path.absolute()}", container_options=options, metadata_errors="replace")
    except av.FFmpegError as error:
        cause = error.strerror if isinstance(error, PermissionError) else "damaged, or not a video format"
        raise InputError(f"{label} cannot be read ({cause}); pass a video such as MP4, MOV or MKV") from error
    with container:
        tracks = [s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic]
        if not tracks or tracks[0].codec_context is None:
            raise InputError(f"{label} has no picture track that can be decoded; pass a video")
        tracks[0].thread_type = "AUTO"
        yield tracks[0]

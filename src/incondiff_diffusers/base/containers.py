"""The one way in which a video is opened and read to its end. It needs PyAV."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av

from . import matroska
from .errors import InputError

# Playlists are left out: they would make FFmpeg open whatever they name.
_FORMATS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,dv,nut,ivf,h264,hevc,yuv4mpegpipe,gif,apng"


@contextmanager
def open_video(path: Path | bytes, label: str, **options: str) -> Iterator[Any]:
    """The main picture track of a local file, or of its bytes. The `options` are FFmpeg's."""
    source = io.BytesIO(path) if isinstance(path, bytes) else f"file:{path.absolute()}"
    options |= {"protocol_whitelist": "file", "format_whitelist": _FORMATS}
    try:
        container = av.open(source, "r", container_options=options)
    except av.FFmpegError as error:
        cause = error.strerror if isinstance(error, PermissionError) else "damaged, or not a video format"
        raise InputError(f"{label} cannot be read ({cause}); pass a video such as MP4, MOV or MKV") from error
    with container:
        tracks = [s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic]
        if not tracks or tracks[0].codec_context is None:
            raise InputError(f"{label} has no picture track that can be decoded; pass a video")
        tracks[0].codec_context.thread_type = "AUTO"
        yield tracks[0]


def read_packets(track: Any, path: Path) -> Iterator[Any]:
    """The packets of a track of the file at `path`, and then an `av.InvalidDataError` if that file ends early."""
    yield from track.container.demux(track)
    if _ends_early(track.container, path):
        raise av.InvalidDataError(0, "the file ends early")


def _ends_early(container: Any, path: Path) -> bool:
    if "matroska" in container.format.name:
        # A recording that was streamed has no duration, and ends wherever it was stopped.
        return container.duration_estimation_method == "stream" and not matroska.is_whole(path)
    indexes = [stream.index_entries for stream in container.streams]
    return any(index[-1].pos + index[-1].size > container.size for index in indexes if len(index))

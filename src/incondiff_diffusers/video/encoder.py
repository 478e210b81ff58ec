"""The picture track of an output: its codec, its colour tags, and its 360° and 3D markings."""

from typing import Any

import av

from ..base.errors import InputError
from ..clips.clip import Clip
from ..images.light import PER_NIT
from .streams import tags_of

REORDERED_FRAMES = 3
"""With B-frames, x265 leaves its decoding timestamps uninitialised unless it is given this many frames."""
_QUALITY = {
    "libx264": {"crf": "12", "preset": "faster"},
    "libx265": {"crf": "12", "preset": "veryfast"},
    "libvpx-vp9": {"crf": "12", "deadline": "good", "cpu-used": "4", "row-mt": "1"},
}
_ENCODERS = {"h264": "libx264", "hevc": "libx265", "vp9": "libvpx-vp9"}


def add_picture_track(clip: Clip, original: Any, output: Any, label: str) -> tuple[Any, Any]:
    """The new track and what encodes its frames, with the tags and markings of the `original` if there is one."""
    kind = output.format.name
    if kind == "webm" and (clip.video_bits > 8 or clip.pixel_aspect != 1):
        lost = f"{clip.video_bits} bits" if clip.video_bits > 8 else "pixels that are not square"
        raise InputError(f"{label} would lose the clip's {lost}; save as .mp4, .mov or .mkv")

    marked_codec = _codec_for_markings(clip, original, kind, label) if original is not None else None
    codec = marked_codec or ("libvpx-vp9" if kind == "webm" else "libx264" if clip.video_bits == 8 else "libx265")
    options = _options(clip, codec)
    tags = tags_of(original) if original is not None else {}
    if original is not None and clip.packing and clip.packing.is_halved:
        if kind in ("matroska", "webm"):
            tags |= clip.packing.matroska_tags()
        elif codec == "libx264":
            options |= clip.packing.x264_options()

    if marked_codec:
        stream = output.add_stream_from_template(original)
        encoder = _open_encoder(clip, codec, options)
        stream.codec_context.extradata = encoder.extradata
    else:
        stream = encoder = output.add_stream(codec, clip.rate, time_base=clip.time_base)
        _configure(stream.codec_context, clip, options)
    if codec == "libx265" and kind != "matroska":
        stream.codec_context.codec_tag = "hvc1"  # Apple's players take no other.
    stream.set_display_matrix(clip.matrix)
    stream.metadata.update(tags)
    return stream, encoder


def _codec_for_markings(clip: Clip, original: Any, kind: str, label: str) -> str | None:
    """The `original`'s own encoder, if it has markings that PyAV can only copy with the whole track's description."""
    codec = _ENCODERS.get(original.codec_context.codec.canonical_name)
    if "SPHERICAL" in clip.side_data:
        if not codec or kind == "mov" or (kind == "webm" and codec != "libvpx-vp9"):
            fix = "save as .mp4 or .mkv" if codec else "convert the clip to H.264, HEVC or VP9"
            raise InputError(f"{label} would lose the clip's 360° marking; {fix}, or drop it with --no-metadata")
        return codec
    has_3d_box = clip.packing and clip.packing.fits_mp4_box and "stereo_3d" in original.codec_context.coded_side_data
    return codec if has_3d_box and kind == "mp4" else None


def _open_encoder(clip: Clip, codec: str, options: dict[str, str]) -> Any:
    """An encoder that belongs to no track."""
    encoder: Any = av.CodecContext.create(codec, "w")
    encoder.framerate = clip.rate
    encoder.time_base = clip.time_base
    encoder.flags |= av.codec.context.Flags.global_header
    _configure(encoder, clip, options)
    encoder.open()
    return encoder


def _configure(encoder: Any, clip: Clip, options: dict[str, str]) -> None:
    encoder.options = options
    encoder.pix_fmt = clip.video_format
    encoder.thread_type = "AUTO"
    encoder.width, encoder.height = clip.stored_size
    encoder.sample_aspect_ratio = clip.pixel_aspect
    for name, value in clip.colour.items():
        setattr(encoder, name, value)


def _options(clip: Clip, codec: str) -> dict[str, str]:
    options = dict(_QUALITY[codec])
    if codec == "libx265":
        options["x265-params"] = _x265_settings(clip)
    if clip.video_format != clip.format:  # swscale takes each chroma sample from the middle of its four pixels.
        options["chroma_sample_location"] = "center"
    return options


def _x265_settings(clip: Clip) -> str:
    """The encoder's own settings, among them HDR10's mastering display and light levels."""
    settings = ["log-level=none", *["bframes=0"] * (len(clip.stretch) < REORDERED_FRAMES)]
    if display := clip.light.get("mDCV"):
        settings.append("master-display=G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({8},{9})".format(*display))
    if levels := clip.light.get("cLLI"):
        settings.append("max-cll={},{}".format(*(round(level / PER_NIT) for level in levels)))
    return ":".join(settings)

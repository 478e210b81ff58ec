"""Folders of pictures in place of a video file: frames in, and frames or masks out."""

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import Colorspace

from ..base import InputError
from ..base.errors import describe
from ..base.files import PHOTOS, check_folder, is_among, local, natural_order
from ..base.warnings import VideoWarning
from ..clips.clip import SAMPLE_STEP, Clip, Planes, YuvFrame, progress_bar
from ..images import Photo, read_photo, save_photo
from ..images.colour import converted, profile_for, to_depth, white
from ..images.curves import SRGB
from ..images.deep import Development
from ..images.pages import RAW, count_pages
from ..images.spaces import HDR, colour_from_codes
from ..images.tone import Tone, samples_of
from .gamuts import video_space

_OTHER_PICTURES = {".cin", ".dds", ".dpx", ".exr", ".hdr", ".jxl", ".pam", ".pbm", ".pfm", ".pgm", ".psd", *RAW}
"""Files with these endings are frames too, to be read or refused by name, unless a photo has the same stem."""
_PER_LEVEL = 65535 / 255


def pictures_in(folder: Path, label: str) -> list[Path]:
    if not os.access(folder, os.R_OK):
        raise InputError(f"{label} is a folder that you cannot read; check its permissions")
    visible = [file for file in folder.iterdir() if not file.name.startswith(".") and not file.is_dir()]
    files = [file for file in visible if file.suffix.lower() in PHOTOS]
    stems = {file.stem for file in files}
    files += [file for file in visible if file.suffix.lower() in _OTHER_PICTURES and file.stem not in stems]
    return sorted(files, key=lambda file: natural_order(file.name.lower()))


class FrameFolder(Clip):
    """The pictures of a folder, in natural order, at a `rate` of frames a second.

    Deep frames that share a colour space are held developed, which fits any range into planes of 16 bits.
    """

    def __init__(self, path: str | os.PathLike, rate: float | Fraction = 25, progress: bool = False) -> None:
        if not 0 < rate <= 1000:
            raise InputError(f"The frame rate must be above 0 and at most 1000; got {rate}.")
        self.rate = Fraction(rate).limit_denominator(1001)
        super().__init__(path, progress=progress)

    @contextmanager
    def container(self) -> Iterator[Any]:
        yield None

    def frames(self, label: str, numbers: range | None = None) -> Iterator[YuvFrame]:
        for number in progress_bar(numbers or self.stretch, label, self.progress):
            yield YuvFrame(self.planes(self._read(self.files[number])), number, 1)

    def stamp(self, number: int) -> Fraction:
        return number * self.time_base

    @property
    def picture_info(self) -> dict[str, Any]:
        return {"cicp": (self.colour["color_primaries"], SRGB)}

    def stems(self) -> list[str]:
        return [self.files[number].stem for number in self.stretch]

    def frame_names(self) -> list[str]:
        return [f"{stem}.tif" for stem in self.stems()] if self._has_floats else self.mask_names()

    def photo(self, number: int, planes: Planes) -> Photo:
        """The frame's own file, with only the pixels that the fill changed."""
        photo = read_photo(self.files[number], "frame").with_tone(self._frame_tone)
        changed = np.any(np.not_equal(planes, self.planes(self._read(photo))), 0)
        if not changed.any():
            return photo
        if self._frame_tone:
            return photo.filled(self._levels(planes), changed)
        profile = photo.info.get("icc_profile")
        return photo.filled(converted(self.rgb(planes), self._video_profile, profile, photo.is_grey, "frame"), changed)

    def for_video(self, planes: Planes) -> Any:
        if not self._frame_tone:
            return super().for_video(planes)
        picture = self._frame_tone.stored(self._levels(planes))
        if self.colour["color_trc"] in HDR:
            return super().for_video(self.planes(to_depth(picture, np.uint16)))
        channels = 1 if profile_for(b"GRAY", self._frame_profile) else 3
        rgb = self._in_video_colours(to_depth(picture[..., :channels], np.uint8), self._frame_profile)
        return super().for_video(self.planes(to_depth(rgb, np.uint16)))

    def _levels(self, planes: Planes) -> np.ndarray:
        return self.picture(planes) / np.float32(_PER_LEVEL)

    def _in_video_colours(self, pixels: np.ndarray, profile: bytes | None) -> np.ndarray:
        return converted(pixels, profile, self._video_profile, False, "frame")

    def _read(self, source: Path | Photo) -> np.ndarray:
        """A frame as RGB: developed to 16 bits if the frames are deep, and otherwise in the video's colours."""
        photo = read_photo(source, "frame")
        if not self._frame_tone:
            return self._in_video_colours(to_depth(photo.colour, np.uint8), photo.info.get("icc_profile"))
        return to_depth(Development(self._frame_tone)(photo.colour) / 255, np.uint16)

    def _survey(self) -> None:
        self.files = pictures_in(self.path, self.label)
        self.count, self.track, self.time_base, self.pixel_aspect = len(self.files), 0, 1 / self.rate, Fraction(1)
        self.seconds = np.arange(self.count) / float(self.rate)
        if not self.files:
            raise InputError(f"{self.label} is a folder without pictures; pass a video, or a folder of its frames")
        if len({file.stem.casefold() for file in self.files}) < self.count:
            raise InputError(f"{self.label} has pictures whose names differ only in their ending; keep one of each")
        first = read_photo(self.files[0], "frame")
        spaces = dict[tuple, Path]()
        samples = []
        self._has_floats = False
        self.peak = 0.0
        """The highest value of any frame, where white is 1."""
        for file in progress_bar(self.files, "Reading", self.progress):
            if file.suffix.lower() == ".gif" and count_pages(file) > 1:
                raise InputError(f"{file} is an animation, not one frame; move it away")
            if (photo := read_photo(file, "frame")).size != first.size:
                sizes = ("{}x{}".format(*own.size) for own in (photo, first))
                raise InputError(f"{file} is {next(sizes)} but the first frame is {next(sizes)}; move it away")
            spaces.setdefault((photo.info.get("cicp"), photo.info.get("icc_profile")), file)
            some = to_depth(samples_of(photo.colour)[::SAMPLE_STEP], np.float32)
            samples.append(some.repeat(3 // some.shape[1], 1))
            self._has_floats |= photo.colour.dtype.kind == "f"
            self.peak = max(self.peak, float(photo.colour.max()) / white(photo.colour.dtype))
        primaries, transfer = video_space(spaces)
        tone = Tone.of(np.concatenate(samples), first.info) if len(spaces) == 1 else None
        self._frame_tone = tone and tone.holding(self.peak)
        self._frame_profile = first.info.get("icc_profile")
        self._describe_frames(first, primaries, transfer)

    def _describe_frames(self, first: Photo, primaries: int, transfer: int) -> None:
        """Take size and colour from the frames. They are filled in 4:4:4, but encoded in 4:2:0, which players take."""
        width, height = first.size
        self._describe(av.VideoFrame(width, height, "gbrp10le" if transfer in HDR else "rgb24"))
        self._video_profile = colour_from_codes((primaries, transfer), False, self.label)["icc_profile"]
        matrix = Colorspace.BT2020 if primaries == 9 else Colorspace.ITU709
        self.colour |= {"colorspace": matrix, "color_primaries": primaries, "color_trc": transfer}
        self.light = first.info.get("light", {})
        self.tone = None
        if not (width % 2 or height % 2):
            self.video_format = self.format.replace("444", "420")
        if self._frame_tone:
            self.bits = 16
            self.format = "yuv444p16le"


def check_pictures_output(
    folder: str | os.PathLike, name: str, files: Iterable[str], inputs: Iterable[Any], force: bool
) -> None:
    """Refuse, before any work, a folder that could not or should not get these `files`, one for each frame."""
    label, path = describe(folder, name), local(folder)
    check_folder(name, path)
    if is_among(path, inputs):
        raise InputError(f"{label} is one of the inputs; choose another folder")
    present = {file.name for file in pictures_in(path, label)} if path.exists() else set()
    if others := sorted(present - set(files)):
        raise InputError(f"{label} holds {others[0]}, which would pass for a frame; choose another folder")
    if present and not force:
        raise InputError(f"{label} already holds frames; choose another, or overwrite them with --force (force=True)")


def write_frames(clip: Clip, frames: Iterable[YuvFrame], folder: Path, metadata: bool) -> None:
    """Save each frame as a picture. A warning names the clip's other tracks and markings, which pictures lack."""
    with clip.container() as source:
        streams = source.streams if source else ()
        lost = [f"track {stream.index} ({stream.type})" for stream in streams if stream.index != clip.track]
    if metadata and "SPHERICAL" in clip.side_data:
        lost.append("the 360° marking")
    if metadata and clip.packing:
        lost.append("the 3D marking")
    if lost:
        warnings.warn(f"pictures cannot hold {' and '.join(lost)} of the clip", VideoWarning, stacklevel=3)
    for number, frame, name in zip(clip.stretch, frames, clip.frame_names(), strict=True):
        photo = clip.photo(number, frame.planes)
        save_photo(photo if metadata else photo.without_metadata(), folder / name)

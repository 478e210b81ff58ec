"""Small clips, and a stand-in for the pipeline whose inventions differ at every call."""

import struct
from fractions import Fraction
from types import SimpleNamespace

import av
import cv2
import numpy as np

from incondiff_diffusers.detection.objects import Found
from incondiff_diffusers.images import Photo
from incondiff_diffusers.images.colour import to_depth

HEIGHT, WIDTH = 72, 96
MAGENTA = np.array([255, 0, 255], np.uint8)


def wall(seed=0, height=HEIGHT, width=WIDTH, grain=2.0):
    """A texture that is nowhere near magenta."""
    noise = np.random.default_rng(seed).normal(size=(height, width, 4)).astype(np.float32)
    noise = cv2.GaussianBlur(noise, (0, 0), grain)
    noise /= noise.std()
    return (120 + 30 * noise[..., :1] + 5 * noise[..., 1:]).clip(0, 255).astype(np.uint8)


def box(x, y=24, side=20, shape=(HEIGHT, WIDTH)):
    hole = np.zeros(shape, bool)
    hole[y : y + side, max(x, 0) : max(x + side, 0)] = True
    return hole


def covered(frames, holes):
    return [np.where(hole[..., None], MAGENTA, frame) for frame, hole in zip(frames, holes, strict=True)]


def is_magenta(rgb):
    return rgb[..., 0].astype(int) - rgb[..., 1] > 80


def write_clip(path, frames, codec="libx264", pix_fmt="yuv444p", times=None, sounds=(), setup=None, options=None):
    """`times` are in milliseconds. Each of `sounds` is a codec, and gets a beep that starts at 0.2 s."""
    if options is None:
        options = {"libx264": {"qp": "0"}, "libx265": {"x265-params": "log-level=none"}}.get(codec, {})
    with av.open(f"file:{path}", "w") as container:
        height, width = frames[0].shape[:2]
        unit = Fraction(1, 1000 if times else 25)
        stream = container.add_stream(codec, 25, options, width=width, height=height, pix_fmt=pix_fmt, time_base=unit)
        if setup:
            setup(stream)
        tracks = [container.add_stream(sound, 48000, layout="mono") for sound in sounds]
        for track, language in zip(tracks, ("eng", "fra"), strict=False):
            track.metadata["language"] = language
        for number, picture in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), {3: "rgb24", 4: "rgba"}[picture.shape[2]])
            frame.pts, frame.time_base = times[number] if times else number, unit
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        for track in tracks:
            time = np.arange(24000, dtype=np.float32) / 48000
            beep = av.AudioFrame.from_ndarray((0.5 * np.sin(6000 * time) * (time >= 0.2))[None], "flt", "mono")
            beep.rate, beep.pts, beep.time_base = 48000, 0, Fraction(1, 48000)
            container.mux([*track.encode(beep), *track.encode()])
    return path


def add_to_last_track(path, box):
    """Put a box into the description of the last track of an MP4 or MOV file whose index follows its frames."""
    data = bytearray(path.read_bytes())
    names = b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd"
    starts = [data.rindex(name) - 4 for name in names]
    description = starts[-1] + 16
    end = description + struct.unpack_from(">I", data, description)[0]
    for start in [*starts, description]:
        struct.pack_into(">I", data, start, struct.unpack_from(">I", data, start)[0] + 4 + len(box))
    path.write_bytes(data[:end] + struct.pack(">I", 4 + len(box)) + box + data[end:])
    return path


def decoded(path):
    with av.open(f"file:{path}") as container:
        return list(container.decode(video=0))


def pictures(path):
    """As stored: not turned."""
    exact = av.video.reformatter.Interpolation
    flags = exact.BILINEAR | exact.ACCURATE_RND | exact.FULL_CHR_H_INT
    return [frame.to_ndarray(format="rgb24", interpolation=flags) for frame in decoded(path)]


def error(a, b, where=...):
    return np.abs(a.astype(float) - b)[where].mean()


class Inventor:
    """Copies what a view shows at the same place, and invents the rest. It records the views and size of each call."""

    device = "cpu"

    def __init__(self):
        self.calls, self.shapes = [], []

    def set_progress_bar_config(self, **settings):
        pass

    def __call__(self, photo, hole, views, context_mask, **options):
        views = [view.colour for view in views or []]
        self.calls.append(views)
        self.shapes.append(hole.shape)
        fill = to_depth(wall(100 + len(self.calls), *hole.shape), photo.colour.dtype)
        seen = ~hole
        for view, ignored in zip(views, context_mask or [], strict=True):
            fill[~ignored], seen = view[~ignored], seen | ~ignored
        result = Photo(np.where(hole[..., None], fill, photo.colour))
        return SimpleNamespace(images=[result], coverage=[seen.astype(np.float32)])


class MagentaFinder:
    """A segmenter that fails at the calls numbered in `misses`."""

    def __init__(self, misses=()):
        self.misses, self.shapes = misses, []

    def resolve(self, names):
        return names

    def lacks(self, names):
        return []

    def find(self, rgb, classes):
        self.shapes.append(rgb.shape[:2])
        return [] if len(self.shapes) - 1 in self.misses else self._things(rgb)

    def at(self, rgb, point):
        return next((found for found in self._things(rgb) if found.covers(point, rgb.shape)), None)

    def around(self, rgb, corners):
        middle = ((corners[:2] + corners[2:]) / 2).astype(int).tolist()
        return self.at(rgb, middle) or Found("thing", np.s_[0:1, 0:1], np.ones((1, 1), bool))

    def _things(self, rgb):
        count, parts = cv2.connectedComponents(is_magenta(rgb).astype(np.uint8))
        return [Found("square", np.s_[0 : len(rgb), 0 : rgb.shape[1]], parts == label) for label in range(1, count)]

"""Scenes with figures in them. In `shot`, people are pure green and cars pure blue."""

import cv2
import numpy as np
from scipy import ndimage
from skimage import data

from incondiff_diffusers import Segmenter
from incondiff_diffusers.detection import DEFAULT_CLASSES
from incondiff_diffusers.detection.objects import Found, Glimpse, surroundings

SCENE = cv2.resize(data.stereo_motorcycle()[0], (370, 250), interpolation=cv2.INTER_AREA).clip(1)
CHANNELS = {"person": 1, "car": 2}
_OUTLINE = [(20, 330), (45, 240), (150, 195), (150, 90), (185, 25), (250, 20), (295, 70), (285, 190), (350, 250)]


def shot(left, people=(), cars=(), top=40, scene=SCENE):
    """The camera pans over the scene, in which figures stand at these columns."""
    scene = scene.copy()
    for label, columns in (("person", people), ("car", cars)):
        for x in columns:
            texture = cv2.resize(np.random.default_rng(x).integers(60, 255, (12, 6), np.uint8), (20, 40))
            scene[100:140, x : x + 20] = texture[..., None] * (np.arange(3) == CHANNELS[label])
    return scene[top : top + 160, left : left + 220]


def pure(rgb, label="person"):
    return (np.delete(rgb, CHANNELS[label], 2) <= 0).all(2) & (rgb[..., CHANNELS[label]] > 0)


def with_astronaut(rgb, left, top, height):
    """The picture with scikit-image's astronaut cut out and pasted in, and her mask."""
    cut = cv2.fillPoly(np.zeros((512, 512), np.uint8), [np.array([*_OUTLINE, (365, 511), (20, 511)])], (1,))
    place = np.float32([[height / 512, 0, left], [0, height / 512, top]])
    figure, body = (cv2.warpAffine(part, place, rgb.shape[1::-1]) for part in (cv2.blur(data.astronaut(), (2, 2)), cut))
    return np.where(body[..., None] > 0, figure, rgb), body > 0


class ColourKey:
    """In place of the networks. It lists the whole pictures that it is `shown`, and counts its `glances`."""

    classes = DEFAULT_CLASSES

    def __init__(self):
        self.shown, self.glances = [], 0

    def __call__(self, rgb, classes):
        self.shown.append(rgb)
        return self._things(rgb, classes, 0)

    def glance(self, rgb, classes):
        self.glances += 1
        return map(Glimpse.of, self._things(rgb, classes, 12))

    def at(self, rgb, point):
        return next((found for found in self._things(rgb, CHANNELS, 0) if found.covers(point, rgb.shape)), None)

    def within(self, rgb, corners):
        return self.at(rgb, tuple(((corners[:2] + corners[2:]) // 2).astype(int)))

    def _things(self, rgb, classes, slack):
        """A glance is at a resampled picture, whose colours are no longer quite pure."""
        for label in (label for label in CHANNELS if label in classes):
            is_key = pure(rgb.astype(int) - slack, label) & (rgb[..., CHANNELS[label]] > 4 * slack)
            parts = ndimage.label(is_key)[0]
            for index, (y, x) in enumerate(ndimage.find_objects(parts), 1):
                window = surroundings(np.array([x.start, y.start, x.stop, y.stop]), rgb.shape)
                if (parts[window] == index).sum() > 20:
                    yield Found(label, window, parts[window] == index)


def keyed_segmenter():
    segmenter = Segmenter.__new__(Segmenter)
    segmenter._model = segmenter._default = ColourKey()
    return segmenter

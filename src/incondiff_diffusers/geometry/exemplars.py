"""How much softer a view is than the photo, and the photo's own patches that have the detail which it lacks."""

import cv2
import numpy as np

from ..base.fields import Box, blur, channel_mean, erode, reduced, resize

MOSAICS = 2
"""Their grids are half a stride apart, so that one has the middle of a patch where the other has a seam."""
_STRIDE, _SIDE = 8, 16
_SAMPLES = np.arange(2, _SIDE - 2, 2)
"""The rows and columns of a patch by which it is matched."""
_MOST_KEYS, _NEAREST_KEYS = 48_000, 12_000
"""The patches that are described, and how many of them a box searches. More match better, and take longer."""
_FORM_SIGMA, _DETAIL_SIGMA = 1.3, 3.5
"""Patches are matched by the band between these blurs, which a soft view still has. They lend all below the second."""
_CONTRAST_WEIGHT, _COLOUR_UNIT, _DISTANCE_UNIT = 0.7, 60, 250
"""What counts as much as another form: the log of a patch's contrast, levels of colour, and pixels of distance."""
_OTHER_HUE = 4.5
"""A patch whose hue is off by these levels lends half of its detail. More puts the texture of hair on a face."""
_FAINT_STRENGTHS = np.array([0.15, 0.4], np.float32)
"""Less than this in the two bands of `band_strengths` says nothing about sharpness."""


def band_strengths(rgb: np.ndarray) -> np.ndarray:
    """(H, W, 2): the strength in levels of the finest band of a picture, and of a coarser one."""
    grey = channel_mean(rgb.astype(np.float32))
    return np.abs(np.dstack([grey - blur(grey, 0.6), blur(grey, 1) - blur(grey, 2)]))


def softness(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """The log of the factor by which a view lacks fine detail, from mean `band_strengths` (..., 2) of the same places.

    It is 0 for a view as sharp as the photo. A coarser band that is weak too is put down in part to less contrast.
    """
    lost = np.log((ours + _FAINT_STRENGTHS) / (theirs + _FAINT_STRENGTHS))
    return np.maximum(lost[..., 0] - lost[..., 1] / 2, 0)


class Exemplars:
    """The `known` patches of a float32 picture, in which the rest is filled."""

    def __init__(self, picture: np.ndarray, known: np.ndarray) -> None:
        # Patches reach over the border of a box, so all maps have a margin.
        padded = cv2.copyMakeBorder(picture, _SIDE, _SIDE, _SIDE, _SIDE, cv2.BORDER_REFLECT)
        self._colours = blur(padded, _DETAIL_SIGMA)
        self._detail = padded - self._colours
        self._forms = blur(channel_mean(padded), _FORM_SIGMA) - channel_mean(self._colours)
        small = reduced(self._forms.shape, 4)
        self._contrast = np.sqrt(resize(blur(resize(self._forms**2, small), 1), self._forms.shape) + 0.5)

        middles = np.flatnonzero(erode(np.pad(known, _SIDE), _SIDE // 2 + 2))
        if len(middles) > _MOST_KEYS:
            middles = middles[np.random.default_rng(0).integers(len(middles), size=_MOST_KEYS)]
        self._places = np.c_[np.divmod(middles, padded.shape[1])] - _SIDE // 2

    def mosaics(self, box: Box) -> tuple[np.ndarray, np.ndarray]:
        """Return the detail (MOSAICS, h, w, 3) of the patches that are most like each part of a `box`.

        The second result (h, w) says, from 0 to 1, how far they are of the same kind of surface.
        """
        corner = np.array([span.start for span in box])
        shape = np.array([span.stop for span in box]) - corner
        mosaics = np.zeros((MOSAICS, *shape, 3), np.float32)
        akin = np.zeros(shape, np.float32)
        if not len(self._places):
            return mosaics, akin
        places = self._nearest(corner + shape / 2 + _SIDE // 2)
        keys = self._describe(places, corner)
        keys = np.c_[keys, np.square(keys).sum(1) / -2]
        for number, mosaic in enumerate(mosaics):
            before = _STRIDE + number * _STRIDE // MOSAICS
            rows, columns = -(-(shape + before) // _STRIDE)
            grid = _STRIDE * np.indices((rows, columns)).reshape(2, -1).T + corner + _SIDE - before
            queries = np.c_[self._describe(grid, corner), np.ones(len(grid), np.float32)]
            chosen = np.concatenate([(part @ keys.T).argmax(1) for part in np.array_split(queries, rows)])
            kinship = self._kinship(grid, places[chosen])
            patches = (_windows(self._detail)[tuple(places[chosen].T)] * kinship).reshape(
                rows, columns, 3, _SIDE, _SIDE
            )
            mosaic[:] = _blended(patches)[before : before + shape[0], before : before + shape[1]]
            start = before - _STRIDE // 2  # A patch's middle lies this much farther in than its block's.
            blocks = np.pad(kinship.reshape(rows, columns), (0, 1), "edge").repeat(_STRIDE, 0).repeat(_STRIDE, 1)
            akin += blocks[start : start + shape[0], start : start + shape[1]] / MOSAICS
        return mosaics, blur(akin, _STRIDE)

    def _kinship(self, places: np.ndarray, sources: np.ndarray) -> np.ndarray:
        """(N, 1, 1, 1): 1 for a source of the same hue, and 0 for one of another surface, as hair is for skin."""
        ours, theirs = (self._colours[tuple(own.T + _SIDE // 2)] for own in (places, sources))
        return 1 / (1 + ((ours - theirs).std(1) / _OTHER_HUE) ** 4)[:, None, None, None]

    def _nearest(self, place: np.ndarray) -> np.ndarray:
        if len(self._places) <= _NEAREST_KEYS:
            return self._places
        distances = np.square(self._places - place).sum(1)
        return self._places[np.argpartition(distances, _NEAREST_KEYS)[:_NEAREST_KEYS]]

    def _describe(self, places: np.ndarray, origin: np.ndarray) -> np.ndarray:
        """(N, C): points that lie near each other for similar patches, whose top left corners are the `places`."""
        y, x = places.T
        forms = self._forms[y[:, None, None] + _SAMPLES[:, None], x[:, None, None] + _SAMPLES].reshape(len(y), -1)
        middle = y + _SIDE // 2, x + _SIDE // 2
        contrast = self._contrast[middle][:, None]
        parts = (
            forms / (len(_SAMPLES) * contrast),
            _CONTRAST_WEIGHT * np.log(contrast),
            self._colours[middle] / _COLOUR_UNIT,
            (places - origin) / _DISTANCE_UNIT,
        )
        return np.concatenate(parts, 1, dtype=np.float32)


def _windows(picture: np.ndarray) -> np.ndarray:
    return np.lib.stride_tricks.sliding_window_view(picture, (_SIDE, _SIDE), (0, 1))  # type: ignore[call-overload]


def _blended(patches: np.ndarray) -> np.ndarray:
    """Overlap `patches` (rows, columns, 3, side, side) by half, so that unrelated ones keep their strength."""
    rows, columns = patches.shape[:2]
    ramp = np.sin((np.arange(_SIDE, dtype=np.float32) + 0.5) * np.pi / _SIDE) ** 3
    ramp /= np.hypot(ramp, np.roll(ramp, _STRIDE))
    quarters = (patches * np.outer(ramp, ramp)).reshape(rows, columns, 3, 2, _STRIDE, 2, _STRIDE)
    total = np.zeros((rows + 1, columns + 1, 3, _STRIDE, _STRIDE), np.float32)
    for down, across in np.ndindex(2, 2):
        total[down : down + rows, across : across + columns] += quarters[:, :, :, down, :, across]
    return total.transpose(0, 3, 1, 4, 2).reshape((rows + 1) * _STRIDE, -1, 3)

"""What differs between a picture and aligned views of its place: the shadow, reflection and load of a figure."""

from collections.abc import Sequence
from functools import reduce

import cv2
import numpy as np

from ..base.fields import channel_mean, dilate, local_mean, resize, spread, touched
from ..images import bounds

Sight = tuple[np.ndarray, np.ndarray]
"""Colours (H, W, 3), and where (H, W) they are known."""

HEIGHT = 110
"""Pictures are compared at the size at which the figure is this tall. Lengths below are pixels at that size."""
_THICKEST = 45
"""A shadow is darker than the ground on both sides of it, which must be this near."""
_SHADE, _PENUMBRA = 0.17, 0.08
"""By how much, as a log, a shadow darkens the ground at the least; and its edge."""
_OTHER = 0.3
"""The same for the change in some colour that makes it another thing."""
_FOOT, _ARM = 10, 40
"""How far from a figure its shadow may start, and how far what it carries may reach."""


def reach_of(body: tuple[slice, slice], shape: tuple[int, ...]) -> tuple[tuple[slice, slice], tuple[int, int]]:
    """The box that holds what may belong to a figure with this `body` box, and the shape at which to look at it."""
    (rows, columns), height = body, max(body[0].stop - body[0].start, (body[1].stop - body[1].start) // 3)
    top, bottom = max(rows.start - height // 2, 0), min(rows.stop + height, shape[0])
    left, right = max(columns.start - 5 * height // 2, 0), min(columns.stop + 5 * height // 2, shape[1])
    down, across = (max(1, round(side * min(HEIGHT / height, 1.3))) for side in (bottom - top, right - left))
    return np.s_[top:bottom, left:right], (down, across)


def belongings(picture: Sight, body: np.ndarray, others: Sequence[Sight], only_shade: bool = False) -> np.ndarray:
    """(H, W): what hangs together with a `body` and is in none of the `others`. All are at the size of `reach_of`."""
    colours, known = picture[0], picture[1] & ~body
    if not others or not known.any() or not body.any():
        return np.zeros_like(body)
    own = _logs(colours, known)
    padded = np.pad(spread(channel_mean(own), known), _THICKEST, "edge")
    dip = cv2.morphologyEx(padded, cv2.MORPH_BLACKHAT, np.ones((_THICKEST,) * 2, np.uint8))
    dip = dip[_THICKEST:-_THICKEST, _THICKEST:-_THICKEST]
    # What may be a shadow is not held against a view, or one with someone else's shadow there would win.
    doubted = np.where(dip > 0.2, np.float32(0.05), np.float32(1))
    darker, off, errors, votes = zip(*(_change(own, known, other, doubted) for other in others), strict=True)
    judged = sum(votes) > 0

    found = _shadow(np.minimum(_quantile(darker, votes, 0.5), dip) * judged, body)
    if not only_shade:
        error = np.multiply(errors, votes).sum(0) / (sum(votes) + 1e-9)
        found |= _attached(_quantile(off, votes, 0.2) * judged, error, body)
    joined = cv2.morphologyEx((found | body).view(np.uint8), cv2.MORPH_CLOSE, _disk(3)) > 0
    return joined & _grown(found, 4)


def shade_beside(picture: Sight, body: np.ndarray, others: Sequence[Sight]) -> np.ndarray:
    """The shadow of a `body`, with some room around it, in pictures of any size."""
    box, shape = reach_of(bounds(body), body.shape)

    def cut(sight: Sight) -> Sight:
        return resize(sight[0][box], shape), ~touched(~sight[1][box], shape)

    small = belongings(cut(picture), touched(body[box], shape), [cut(other) for other in others], only_shade=True)
    shade = np.zeros_like(body)
    shade[box] = resize(_grown(small, 2).astype(np.float32), shade[box].shape) > 0.5
    return shade


def find(a: np.ndarray, b: np.ndarray, region: np.ndarray, reach: int) -> tuple[float, np.ndarray]:
    """How well a `region` of grey `a` correlates with `b` within `reach` of its place, and at what shift (y, x)."""
    rows, columns = bounds(region)
    around = np.s_[rows.start : rows.stop + 2 * reach, columns.start : columns.stop + 2 * reach]
    arrays = np.pad(b, reach, "edge")[around], a[rows, columns], region[rows, columns]
    area, template, mask = (array.astype(np.float32) for array in arrays)
    scores = cv2.matchTemplate(area, template, cv2.TM_CCOEFF_NORMED, mask=mask)
    scores[~(np.abs(scores) < 1.001)] = 0  # Where either is flat.
    return float(scores.max()), np.array(np.unravel_index(scores.argmax(), scores.shape)) - reach


def _logs(colours: np.ndarray, known: np.ndarray) -> np.ndarray:
    return np.log(local_mean(colours.clip(0, 255).astype(np.float32), known, 0.8) + 10)


def _change(own: np.ndarray, known: np.ndarray, other: Sight, doubted: np.ndarray) -> tuple[np.ndarray, ...]:
    """As logs, and but for the light: how much darker the picture is, how far any colour is off, and how far they are
    nearby. Last, the vote which that earns the view."""
    both = known & other[1]
    change = own - _logs(other[0], both)
    if (some := change[::4, ::4][both[::4, ::4]]).size:
        change = cv2.subtract(change, (*np.median(some, 0).tolist(), 0.0))  # type: ignore[call-overload]
    size = channel_mean(np.abs(change)) / 0.15
    change -= local_mean(change, both / (1 + (size * size) ** 2), 25, 0.02)
    sizes = np.abs(change)
    error = local_mean(np.minimum(channel_mean(sizes), _OTHER), both * doubted, 10)
    return -channel_mean(change), reduce(np.maximum, cv2.split(sizes)), error, both / (error + 0.02) ** 3


def _quantile(values: Sequence[np.ndarray], votes: Sequence[np.ndarray], share: float) -> np.ndarray:
    """Of a few maps, pixel by pixel."""
    enough = share * sum(votes)
    below = (sum(vote * (other <= own) for other, vote in zip(values, votes, strict=True)) for own in values)
    return reduce(
        np.minimum, (np.where(count >= enough, own, np.inf) for own, count in zip(values, below, strict=True))
    )


def _shadow(darkening: np.ndarray, body: np.ndarray) -> np.ndarray:
    """The streak that starts at the foot of the `body`, and its soft edge."""
    rows = bounds(body)[0]
    height, foot = rows.stop - rows.start, body.copy()
    darkening[: rows.start + int(0.6 * height)] = 0
    foot[: rows.stop - 1 - height // 5] = False
    foot = dilate(foot, _FOOT)
    streaks = np.maximum(*(cv2.morphologyEx(darkening, cv2.MORPH_OPEN, np.ones(s, np.uint8)) for s in ((1, 7), (7, 3))))
    if not (core := _reached(streaks > _SHADE, foot)).any():
        return core
    # On grass a low bar lets the streak leak into the texture. A shadow of any size clears a high one.
    depth = np.quantile(streaks[core], 0.95)
    for share in (0.25, 0.4, 0.55):
        if (core := _reached(streaks > max(share * depth, _SHADE), foot)).sum() < 0.5 * body.sum():
            break
    return _grown(_reached((darkening > _PENUMBRA) & _grown(core, 3), core), 1)


def _attached(difference: np.ndarray, error: np.ndarray, body: np.ndarray) -> np.ndarray:
    """The changes that touch the `body` and lie within its reach, or beneath it as in a puddle."""
    rows, columns = bounds(body)
    zone = dilate(body, _ARM)
    zone[rows.stop :, max(columns.start - _FOOT, 0) : columns.stop + _FOOT] = True
    # A reflection is faint, so less counts as a change beneath the feet.
    least = np.where(np.arange(len(body)) < rows.stop, _OTHER, _SHADE)[:, None]
    changed = (difference > np.maximum(least, 5 * np.median(error[zone]))).view(np.uint8)
    changed = _reached(cv2.morphologyEx(changed, cv2.MORPH_OPEN, _disk(1)) > 0, dilate(body, 1))
    return _grown(changed & ~_reached(changed, ~zone), 1)


def _reached(mask: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The parts of `mask` that touch `start`, across gaps of two pixels."""
    parts = cv2.connectedComponents(dilate(mask, 1).view(np.uint8))[1]
    return mask & np.isin(parts, np.unique(parts[mask & start]))


def _disk(radius: int) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)


def _grown(mask: np.ndarray, radius: int) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), _disk(radius)) > 0

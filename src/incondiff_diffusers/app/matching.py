"""Recognise a thing when it is found again, so that what the user chose for it holds."""

from collections.abc import Iterable, Mapping, Sequence

from .marks import Patch

_SAME = 0.5
"""The overlap from which two outlines are of one thing. Less would confuse the people of a group."""


def paired(new: Sequence[Patch], known: Mapping[str, Patch]) -> dict[int, str]:
    """Map the index of each new outline that has a match to the id of the known one. The closest pairs go first."""
    pairs = [
        (shared / (own.area + old.area - shared), index, key)
        for index, own in enumerate(new)
        for key, old in known.items()
        if (shared := own.shared(old))
    ]
    matches: dict[int, str] = {}
    for overlap, index, key in sorted(pairs, reverse=True):
        if overlap >= _SAME and index not in matches and key not in matches.values():
            matches[index] = key
    return matches


def is_part(outline: Patch, wholes: Iterable[Patch]) -> bool:
    """Whether an outline lies mostly in one of the others, or holds most of one."""
    return any(outline.shared(whole) >= _SAME * min(outline.area, whole.area) for whole in wholes)

"""From class names as people type them to a model's own."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

from ..base import InputError


def _split(text: str) -> tuple[str, ...]:
    return tuple(text.split(", "))


DEFAULT_CLASSES = _split(
    "airplane, apple, backpack, banana, baseball bat, baseball glove, bear, bed, bench, bicycle, bird, boat, book, "
    "bottle, bowl, broccoli, bus, cake, car, carrot, cat, cell phone, chair, clock, couch, cow, cup, dining table, "
    "dog, donut, elephant, fire hydrant, fork, frisbee, giraffe, hair drier, handbag, horse, hot dog, keyboard, kite, "
    "knife, laptop, microwave, motorcycle, mouse, orange, oven, parking meter, person, pizza, potted plant, "
    "refrigerator, remote, sandwich, scissors, sheep, sink, skateboard, skis, snowboard, spoon, sports ball, "
    "stop sign, suitcase, surfboard, teddy bear, tennis racket, tie, toaster, toilet, toothbrush, traffic light, "
    "train, truck, tv, umbrella, vase, wine glass, zebra"
)
"""The 80 classes that COCO labels. The default detector's configuration names 11 more, which it never saw."""

# The classes that the paper names, and their close kin, which stand for its "etc.".
_PAPER = {
    "outdoor": _split("person, car, bus, bicycle, traffic light, pole"),
    "indoor": _split("chair, armchair, table"),
}
PRESETS = {
    "outdoor": _PAPER["outdoor"] + _split("rider, truck, van, motorcycle"),
    "indoor": _PAPER["indoor"] + _split("swivel chair, stool, couch, coffee table, desk"),
}

MOVING = "moving"
OBSTRUCTION = "obstruction"
JUDGED = MOVING, OBSTRUCTION
"""The names of whatever comes and goes, and of thin things in front of the scene. The judge finds both."""
_OBSTRUCTIONS = _split("obstructions, fence, fences, wire, wires, cable, cables")

CARRIED = _split(
    "backpack, bag, handbag, suitcase, umbrella, cell phone, skateboard, cup, bottle, tennis racket, baseball bat, "
    "baseball glove, frisbee, skis, snowboard, surfboard"
)
"""Things that go with the person who holds them."""
STRANGERS = _split("person, rider, bicycle, motorcycle, car, van, truck, bus, dog")
"""Things that come and go."""
RIDDEN = "bicycle", "motorcycle"
"""Those of them that are taken to be parked unless someone is with them."""

_SYNONYMS = [
    _split(
        "person, people, pedestrian, tourist, visitor, walker, passer by, passers by, passerby, passersby, human, "
        "man, men, woman, women, child, children, kid, boy, girl"
    ),
    _split("bicycle, bike"),
    _split("motorcycle, motorbike, minibike"),
    _split("couch, sofa"),
    _split("table, dining table, diningtable"),
    _split("airplane, aeroplane"),
    _split("tv, television, television receiver, tvmonitor"),
]


def class_name(label: str) -> str:
    """A label without its synonyms and bookkeeping: "Car, auto" is "car", and "table-merged" is "table"."""
    return _words(re.sub(r"(-other|-stuff)?(-merged)?$", "", re.split("[,;]", label)[0].strip()))


def split_names(names: str | Sequence[str]) -> list[str]:
    entries = [names] if isinstance(names, str) else names
    found = [word for entry in entries for name in re.split("[,;]", entry) if (word := _words(name))]
    if not found:
        raise InputError("No class is named; give one or more, such as person,car.")
    return [OBSTRUCTION if word in _OBSTRUCTIONS else word for word in found]


def known_as(name: str, known: Sequence[str]) -> list[str]:
    """The class that `name` stands for, itself or in the plural or as a synonym, in a list that is empty if none."""
    forms = [name, name.removesuffix("s"), name.removesuffix("es")]
    forms += [other for group in _SYNONYMS if set(group) & set(forms) for other in group]
    return [form for form in forms if form in known][:1]


def resolve(names: str | Sequence[str], known: Sequence[str]) -> list[str]:
    classes = []
    for name in split_names(names):
        found = [own for member in PRESETS.get(name, [name]) for own in known_as(member, known)]
        if not found:
            guesses = get_close_matches(name, [*known, *PRESETS], 1, 0.75) if name not in PRESETS else []
            words = name.split()
            if len(words) > 1 and all(known_as(word, known) for word in words):
                guesses = [",".join(words)]
            hint = f" Did you mean {guesses[0]}?" if guesses else ""
            raise InputError(
                f"The segmentation model has no class {name!r}.{hint} It knows {', '.join(sorted(known))}. "
                f"The presets are {' and '.join(PRESETS)}. For anything else, name {MOVING} or {OBSTRUCTION} and give "
                "other views, point at it with --at, or paint a --mask."
            )
        classes += found
    return list(dict.fromkeys(classes))


def lacking(names: str | Sequence[str], known: Sequence[str]) -> list[str]:
    """The paper's classes that the presets among `names` ask for and a model does not have."""
    asked = dict.fromkeys(member for name in split_names(names) for member in _PAPER.get(name, ()))
    return [name for name in asked if not known_as(name, known)]


def _words(name: str) -> str:
    return " ".join(re.sub("[_-]", " ", name).lower().split())

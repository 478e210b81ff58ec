"""What the nodes do, from ComfyUI's tensors to its tensors. Importing it does not import ComfyUI.

Pictures are (N, H, W, C) and masks (N, H, W), both as floats in [0, 1].
"""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np
import torch

from incondiff_diffusers import InputError, remove_everywhere, remove_objects
from incondiff_diffusers.base.fields import sharpness
from incondiff_diffusers.images import grow_mask, read_mask
from incondiff_diffusers.images.border import Border
from incondiff_diffusers.pipeline.compositing import unseen_part

_STRETCHES = 24
"""A batch of views with over twice this many is a clip, and gives one frame for each. More must each be matched."""


class Outputs(NamedTuple):
    image: torch.Tensor
    filled: torch.Tensor
    """What was removed or added."""
    unseen: torch.Tensor
    """The part of that which no view saw."""


class Batch:
    """A node's run: each of the `images` is filled from all of the `views`, whose batches may differ in size.

    Args:
        on_progress: Is told how many steps are done, and of how many. It may raise to stop the run.
    """

    def __init__(
        self,
        pipe: Any,
        images: torch.Tensor,
        views: Iterable[torch.Tensor | None] = (),
        seed: int = 0,
        keep_strangers: bool = False,
        on_progress: Callable[[int, int], Any] = lambda done, steps: None,
    ) -> None:
        self.pipe = pipe
        self.images = _arrays(images)
        self.batches = [_arrays(own) for own in views]
        self.seed, self.keep_strangers, self.on_progress = seed, keep_strangers, on_progress

    def fill(self, mask: torch.Tensor | None, grow: int = 0, extend: Any = None) -> Outputs:
        """Fill a `mask`, a new border, or both. The first picture's border serves all, so that they have one size."""
        holes, outputs = self._masks(mask, "mask"), []
        if extend is None and not any(hole.any() for hole in holes):
            raise InputError("The mask is empty. Right-click the Load Image node, and paint one in the MaskEditor.")
        for index, (image, hole) in enumerate(zip(self.images, holes, strict=True)):
            result = self.pipe(image, hole := grow_mask(hole, grow), extend=extend, **self._arguments(index))
            extend = result.borders[0] if result.borders else None
            outputs.append(_outputs(result, (extend or Border()).padded(hole, True)))
        return _joined(outputs)

    def remove(self, names: str, protect: torch.Tensor | None = None, **options: Any) -> Outputs:
        """Take out the things with these `names`. The `options` are for `remove_objects`."""
        outputs = []
        for index, (image, spared) in enumerate(zip(self.images, self._masks(protect, "protect"), strict=True)):
            result = remove_objects(self.pipe, image, names, protect=spared, **options, **self._arguments(index))
            outputs.append(_outputs(result, result.mask))
        return _joined(outputs)

    def remove_everywhere(self, mask: torch.Tensor | None, names: str, **options: Any) -> list[Outputs]:
        """Each image and each view, without what the `mask` covers in the first image or the `names` find in any."""
        photos = [*self.images, *chain(*self.batches)]
        hole = self._masks(mask if mask is None else mask.reshape(-1, *mask.shape[-2:])[:1], "mask")[0]
        if not hole.any() and not names.strip():
            raise InputError("Say what to remove: paint a mask on the first image, or type some names.")
        steps = count(1)
        arguments = self._arguments(0)
        arguments["callback_on_step_end"] = lambda pipe, *_: self.on_progress(
            next(steps), len(photos) * pipe.num_timesteps
        )
        del arguments["context_image"]
        marked = hole if hole.any() else None
        result = remove_everywhere(self.pipe, photos, marked, classes=names.strip() or None, **options, **arguments)
        triples = zip(result.images, result.masks, result.coverage, strict=True)
        return [_joined([(image, filled, unseen_part(filled, seen))]) for image, filled, seen in triples]

    @cached_property
    def _views(self) -> list[np.ndarray]:
        return [view for batch in self.batches for view in _thinned(batch)]

    def _masks(self, masks: torch.Tensor | None, name: str) -> list[np.ndarray]:
        """One for each picture. For a picture without a mask, Load Image gives an empty one of another shape."""
        shape, images = self.images[0].shape[:2], len(self.images)
        planes = [np.zeros(1)] if masks is None else _arrays(masks.reshape(-1, *masks.shape[-2:], 1))
        if len(planes) not in (1, images):
            raise InputError(f"`{name}` has {len(planes)} masks for {images} images; connect one, or one for each.")
        holes = [read_mask(own, shape[::-1], name) if own.any() else np.zeros(shape, bool) for own in planes]
        return holes * (images // len(holes))

    def _arguments(self, index: int) -> dict[str, Any]:
        def report(pipe: Any, step: int, *_: Any) -> None:
            self.on_progress(index * pipe.num_timesteps + step + 1, len(self.images) * pipe.num_timesteps)

        return {
            "context_image": self._views,
            "ignore_strangers": not self.keep_strangers,
            "generator": torch.Generator().manual_seed(self.seed),
            "callback_on_step_end": report,
            "callback_on_step_end_tensor_inputs": (),
            "output_type": "np",
        }


def runs(inputs: dict[str, list[Any]]) -> Iterator[dict[str, Any]]:
    """A node's arguments for each entry of its lists, of which a short one repeats its last, as ComfyUI does it.

    All entries of all inputs named `view_N` become the `views` of every run.
    """
    views = [batch for name in sorted(inputs) if name.startswith("view_") for batch in inputs[name]]
    others = {name: values for name, values in inputs.items() if not name.startswith("view_")}
    for index in range(max(map(len, others.values()))):
        yield {name: values[min(index, len(values) - 1)] for name, values in others.items()} | {"views": views}


@contextmanager
def told(tell: Callable[[str], Any]) -> Iterator[None]:
    """Pass on the warnings of a run. Python alone would show each of them only once in a process."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            yield
        finally:
            tell("\n".join(dict.fromkeys(str(warning.message) for warning in caught)))


def _thinned(batch: list[np.ndarray]) -> list[np.ndarray]:
    """A batch of views; or of a clip, the sharpest frame of each stretch."""
    if len(batch) <= 2 * _STRETCHES:
        return batch
    scores = np.array([sharpness(255 * frame[::2, ::2, 0]) for frame in batch])
    return [batch[stretch[scores[stretch].argmax()]] for stretch in np.array_split(range(len(batch)), _STRETCHES)]


def _arrays(batch: torch.Tensor | None) -> list[np.ndarray]:
    return [] if batch is None else list(batch.detach().float().cpu().numpy())


def _outputs(result: Any, filled: np.ndarray) -> Sequence[np.ndarray]:
    return result.images[0], filled, unseen_part(filled, result.coverage[0] if result.coverage else None)


def _joined(outputs: Sequence[Sequence[np.ndarray]]) -> Outputs:
    return Outputs(*(torch.from_numpy(np.stack(own)).float() for own in zip(*outputs, strict=True)))

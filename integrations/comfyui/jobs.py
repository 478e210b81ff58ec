"""What the nodes do, from ComfyUI's tensors to its tensors. Importing it does not import ComfyUI.

Pictures are (N, H, W, C) and masks (N, H, W), both as floats in [0, 1].
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from incondiff_diffusers import InputError, remove_objects
from incondiff_diffusers.images import grow_mask, read_mask
from incondiff_diffusers.images.border import Border
from incondiff_diffusers.pipeline.compositing import unseen_part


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
        self.pipe, self.images, self.views = pipe, _arrays(images), [view for own in views for view in _arrays(own)]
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

    def _masks(self, masks: torch.Tensor | None, name: str) -> list[np.ndarray]:
        """One for each picture. For a picture without a mask, Load Image gives an empty one of another shape."""
        shape, count = self.images[0].shape[:2], len(self.images)
        planes = [np.zeros(1)] if masks is None else _arrays(masks.reshape(-1, *masks.shape[-2:], 1))
        if len(planes) not in (1, count):
            raise InputError(f"`{name}` has {len(planes)} masks for {count} images; connect one, or one for each.")
        holes = [read_mask(own, shape[::-1], name) if own.any() else np.zeros(shape, bool) for own in planes]
        return holes * (count // len(holes))

    def _arguments(self, index: int) -> dict[str, Any]:
        def report(pipe: Any, step: int, *_: Any) -> None:
            self.on_progress(index * pipe.num_timesteps + step + 1, len(self.images) * pipe.num_timesteps)

        return {
            "context_image": self.views,
            "ignore_strangers": not self.keep_strangers,
            "generator": torch.Generator().manual_seed(self.seed),
            "callback_on_step_end": report,
            "callback_on_step_end_tensor_inputs": (),
            "output_type": "np",
        }


def _arrays(batch: torch.Tensor | None) -> list[np.ndarray]:
    return [] if batch is None else list(batch.detach().float().cpu().numpy())


def _outputs(result: Any, filled: np.ndarray) -> Sequence[np.ndarray]:
    return result.images[0], filled, unseen_part(filled, result.coverage[0] if result.coverage else None)


def _joined(outputs: Sequence[Sequence[np.ndarray]]) -> Outputs:
    return Outputs(*(torch.from_numpy(np.stack(own)).float() for own in zip(*outputs, strict=True)))

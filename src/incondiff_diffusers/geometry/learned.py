"""Keypoint matching by a model from transformers."""

from typing import Any, Self

import numpy as np
from PIL import Image

from ..base import InputError
from .keypoints import Matches


class TransformersMatcher:
    """A `matcher` for the pipeline, from a keypoint-matching model such as LightGlue or EfficientLoFTR."""

    def __init__(self, model: Any, processor: Any, threshold: float = 0.2) -> None:
        self.model, self.processor, self.threshold = model, processor, threshold

    @classmethod
    def from_pretrained(cls, name: str, threshold: float = 0.2, **kwargs: Any) -> Self:
        """Load a folder or a Hub id. `kwargs`, such as `revision`, go to transformers."""
        from transformers import AutoImageProcessor, AutoModelForKeypointMatching

        try:
            model = AutoModelForKeypointMatching.from_pretrained(
                name, use_safetensors=True, use_kernels=False, **kwargs
            )
        except ValueError as error:
            raise InputError(f"{name} is not a keypoint-matching model: {str(error).splitlines()[0]}") from error
        return cls(model, AutoImageProcessor.from_pretrained(name, **kwargs), threshold)

    def __call__(self, image: np.ndarray, view: np.ndarray) -> Matches:
        inputs = self.processor([[Image.fromarray(image), Image.fromarray(view)]], return_tensors="pt")
        outputs = self.model(**inputs.to(device=self.model.device, dtype=self.model.dtype))
        points = outputs.keypoints[0].detach().float().cpu().numpy() * [[image.shape[1::-1]], [view.shape[1::-1]]]
        # transformers' own post-processing filters the two lists of EfficientLoFTR apart, which breaks up the pairs.
        other = outputs.matches[0, 0].cpu().numpy()
        scores = outputs.matching_scores[0, 0].detach().float().cpu().numpy()
        keep = (other >= 0) & (scores > self.threshold)
        return points[0][keep].astype(np.float32), points[1][other[keep]].astype(np.float32)

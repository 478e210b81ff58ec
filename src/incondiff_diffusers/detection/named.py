"""Any semantic, instance or panoptic segmentation checkpoint of transformers."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from scipy import ndimage
from transformers.models.auto import modeling_auto

from ..base.fields import dilate, reduced, resize
from ..base.files import local
from .classes import CARRIED, RIDDEN, class_name
from .hub import pretrained
from .networks import inference, load_weights, loading
from .objects import Found, Glimpse, cut_out, is_carried, surroundings

_PIXELS = 1024 * 768  # Post-processing holds a float for each class and pixel.
_KINDS = "UNIVERSAL", "SEMANTIC", "INSTANCE", "IMAGE"


class NamedModel:
    def __init__(self, name: str, device: torch.device) -> None:
        with loading(name):
            source = str(folder) if (folder := local(name)).exists() else name
            config = pretrained(transformers.AutoConfig, source, trust_remote_code=False)
            tables = (getattr(modeling_auto, f"MODEL_FOR_{kind}_SEGMENTATION_MAPPING") for kind in _KINDS)
            kinds = [table[type(config)] for table in tables if type(config) in table]
            if not kinds:
                raise ValueError(f"it is a {config.model_type} model, which does not segment by class")
            self.model = load_weights(kinds[0], source).to(device)
            self.task = {"task_inputs": ["semantic"]} if config.model_type == "oneformer" else {}
            processor: Any = transformers.AutoProcessor if self.task else transformers.AutoImageProcessor
            self.processor = pretrained(processor, source, trust_remote_code=False)
        self.labels = {int(index): class_name(label) for index, label in config.id2label.items()}
        self.classes: Sequence[str] = sorted(set(self.labels.values()) - {"", "n/a"})

    def __call__(self, rgb: np.ndarray, classes: Sequence[str]) -> Iterator[Found]:
        """Each connected region of these classes, and what the people among them carry."""
        small = resize(rgb, reduced(rgb.shape, max(1, np.sqrt(rgb[..., 0].size / _PIXELS))))
        segments = self._segment(small)
        stretch = np.array(rgb.shape[1::-1] * 2) / (small.shape[1::-1] * 2)
        people = np.zeros((0, 4))
        for label in dict.fromkeys([*classes, *(CARRIED + RIDDEN if "person" in classes else ())]):
            parts = ndimage.label(np.isin(segments, [key for key, name in self.labels.items() if name == label]))[0]
            for index, (rows, columns) in enumerate(ndimage.find_objects(parts), 1):
                box = np.array([columns.start, rows.start, columns.stop, rows.stop]) * stretch
                if label == "person":
                    people = np.r_[people, [box]]
                if label in classes or is_carried(label, box, people):
                    window = surroundings(box, rgb.shape)
                    crop = cut_out(rgb, window)
                    y, x = (
                        ((side.start + (np.arange(count) + 0.5) * (side.stop - side.start) / count) / step).astype(int)
                        for side, count, step in zip(window, crop.shape, stretch[1::-1], strict=False)
                    )
                    if (outline := parts[np.ix_(y, x)] == index).any():
                        yield Found(label, window, dilate(outline, 1))  # Such a model works at a small size.

    def glance(self, rgb: np.ndarray, classes: Sequence[str]) -> Iterator[Glimpse]:
        return map(Glimpse.of, self(rgb, classes))

    def _segment(self, rgb: np.ndarray) -> np.ndarray:
        """(H, W): each pixel's class, or -1."""
        processor = getattr(self.processor, "image_processor", self.processor)
        inputs = self.processor(images=[Image.fromarray(rgb)], return_tensors="pt", **self.task)
        accepted = inspect.signature(self.model.forward).parameters
        with inference(self.model.device):
            output = self.model(**{k: v for k, v in inputs.to(self.model.device).items() if k in accepted})
        for key, value in output.items():
            if torch.is_tensor(value):
                output[key] = value.float().cpu()
        if not hasattr(processor, "post_process_semantic_segmentation"):
            return _from_instances(
                processor.post_process_instance_segmentation(output, target_sizes=[rgb.shape[:2]])[0]
            )
        options = {"target_sizes": [rgb.shape[:2]], "return_segmentation_scores": True}
        result = processor.post_process_semantic_segmentation(output, **options)[0]
        segments = result["segmentation"].numpy()
        if "masks_queries_logits" in output or "pred_masks" in output:
            # A model of instances has no class for the background, which would go to whichever is least unlikely.
            return np.where(result["segmentation_scores"].amax(0).numpy() > 0.25, segments, -1)
        return segments


def _from_instances(result: dict[str, Any]) -> np.ndarray:
    instances = result["segmentation"].numpy()
    segments = np.full(instances.shape, -1)
    for segment in result["segments_info"]:
        segments[instances == segment["id"]] = segment["label_id"]
    return segments

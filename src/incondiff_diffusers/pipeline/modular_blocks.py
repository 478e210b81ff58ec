"""The pipeline as Modular Diffusers blocks. Their names have a prefix wherever another model's blocks have the same."""

import os
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import torch
from diffusers.modular_pipelines import (
    ComponentSpec,
    ConditionalPipelineBlocks,
    ConfigSpec,
    InputParam,
    ModularPipeline,
    ModularPipelineBlocks,
    OutputParam,
    PipelineState,
    SequentialPipelineBlocks,
)
from PIL import Image

from .. import bundled_checkpoint
from ..model.transformer import InConDiffTransformer2DModel
from ..scene.strangers import Lookout
from ..scheduler import InConDiffScheduler
from .acceleration import fastest_start
from .compositing import composite, unseen_part
from .conditioning import PreparedPhoto
from .extent import warn_of_unextended
from .image_processor import read_plans
from .loaders import write_blocks_stub
from .pipeline_incondiff_inpaint import InConDiffInpaintPipeline, warn_of_unmatched
from .pipeline_output import postprocess
from .sampling import check_scheduler, retrieve_timesteps, split_generator


class _Described:
    @property
    def description(self) -> str:
        return self.__doc__ or ""


class _Block(_Described, ModularPipelineBlocks):
    """One stage of `InConDiffInpaintPipeline`, run on the components of a modular pipeline."""

    reads: ClassVar[dict[str, Any]]
    """The block's inputs and their defaults; `...` marks those that are required."""
    writes: ClassVar[dict[str, str]]

    def __init__(self, checkpoint: str | os.PathLike | None = None) -> None:
        super().__init__()
        self.checkpoint = os.fspath(checkpoint or bundled_checkpoint())

    @property
    def expected_components(self) -> list[ComponentSpec]:
        parts = {"transformer": InConDiffTransformer2DModel, "scheduler": InConDiffScheduler}
        return [
            ComponentSpec(f"incondiff_{name}", kind, pretrained_model_name_or_path=self.checkpoint, subfolder=name)
            for name, kind in parts.items()
        ]

    @property
    def expected_configs(self) -> list[ConfigSpec]:
        """The checkpoint's sampling defaults, which a modular pipeline then saves with its components."""
        saved = InConDiffInpaintPipeline.load_config(self.checkpoint)
        defaults = {name: saved[name] for name in ("num_inference_steps", "jump_length", "jump_n_sample")}
        return [ConfigSpec("incondiff_sampling", defaults)]

    @property
    def inputs(self) -> list[InputParam]:
        return [
            InputParam(name, required=True) if value is ... else InputParam(name, default=value)
            for name, value in self.reads.items()
        ]

    @property
    def intermediate_outputs(self) -> list[OutputParam]:
        return [OutputParam(name, description=text) for name, text in self.writes.items()]

    @torch.no_grad()
    def __call__(self, components: Any, state: PipelineState) -> tuple[Any, PipelineState]:
        values = self.get_block_state(state)
        parts = components.incondiff_transformer, components.incondiff_scheduler
        self.run(InConDiffInpaintPipeline(*parts, **components.config.incondiff_sampling), values)
        self.set_block_state(state, values)
        return components, state

    def run(self, pipe: InConDiffInpaintPipeline, values: Any) -> None:
        raise NotImplementedError


class InConDiffAlignStep(_Block):
    """Reads the pictures, aligns the views to each hole and leaves out their strangers."""

    reads: ClassVar = {"image": ..., "mask_image": None, "context_image": None, "context_mask": None}
    reads |= {"mask_grow": 0, "ignore_strangers": True, "extend": None}
    writes: ClassVar = {"incondiff_jobs": "Each image's windows, with its aligned views"}

    def run(self, pipe: InConDiffInpaintPipeline, values: Any) -> None:
        inputs = read_plans(
            values.image,
            values.mask_image,
            values.context_image,
            values.context_mask,
            mask_grow=values.mask_grow,
            extend=values.extend,
            ignore_strangers=values.ignore_strangers,
        )
        lookout = Lookout(str(pipe._execution_device))
        values.incondiff_jobs = [PreparedPhoto(plan, pipe.transformer, lookout) for plan in inputs]
        warn_of_unextended(values.extend, inputs.borders)
        warn_of_unmatched([photo.reports for photo in values.incondiff_jobs])


class InConDiffDenoiseStep(_Block):
    """Samples each window's hole."""

    reads: ClassVar = {"incondiff_jobs": ..., "incondiff_steps": None, "context_guidance_scale": 1.0, "generator": None}
    writes: ClassVar = {"incondiff_runs": "Each image's finished samples"}

    def run(self, pipe: InConDiffInpaintPipeline, values: Any) -> None:
        check_scheduler(pipe.scheduler, pipe.transformer.is_guided)
        photos = values.incondiff_jobs
        scale = values.context_guidance_scale
        scheduler, begin = retrieve_timesteps(pipe.scheduler, pipe.config, values.incondiff_steps)
        start = fastest_start(pipe.transformer, scheduler, begin, pipe._execution_device, has_callback=False)
        start_window = partial(start, context_guidance_scale=scale)
        generators = split_generator(values.generator, len(photos))
        values.incondiff_runs = list(pipe.prepare_latents(photos, len(photos), start_window, generators))
        pipe.denoise(values.incondiff_runs)


class InConDiffPasteStep(_Block):
    """Pastes the fills into the photos, and leaves `image` and `mask_image` for the blocks of another inpainter."""

    reads: ClassVar = {"incondiff_runs": ...}
    writes: ClassVar = {
        "images": "The filled pictures",
        "coverage": "For each, how far a view saw each pixel",
        "places": "For each, the places in which a flaw is likely",
        "image": "The filled pictures again",
        "mask_image": "White where no view saw the hole",
    }

    def run(self, pipe: InConDiffInpaintPipeline, values: Any) -> None:
        images = []
        coverages = []
        places = []
        masks = []
        for state in values.incondiff_runs:
            finished = postprocess(composite(state), state.photo.given.photo.size, "pil")
            images.append(finished.image)
            coverages.append(finished.coverage)
            places.append(finished.places)
            masks.append(Image.fromarray(unseen_part(state.photo.given.hole, finished.coverage)).convert("L"))
        values.images = images
        values.coverage = None if coverages[0] is None else coverages
        values.places = None if places[0] is None else places
        values.image, values.mask_image = (
            pictures[0] if len(pictures) == 1 else pictures for pictures in (images, masks)
        )


class InConDiffHandoverStep(_Described, ConditionalPipelineBlocks):
    """Runs another model's inpainting blocks on what no view saw, at full strength, or skips them if there is none."""

    block_names: ClassVar[list[str]] = ["inpainter"]
    block_trigger_inputs: ClassVar[list[str]] = ["mask_image"]

    def __init__(self, other: ModularPipelineBlocks) -> None:
        self.block_classes = [other]
        super().__init__()

    @property
    def inputs(self) -> list[InputParam]:
        """Below full strength, the other model would only touch up our own fill."""
        inputs = self.sub_blocks["inpainter"].inputs
        return [replace(entry, default=1.0) if entry.name == "strength" else entry for entry in inputs]

    def select_block(self, mask_image: Any = None) -> str | None:
        masks = mask_image if isinstance(mask_image, list) else [mask_image]
        is_empty = all(isinstance(mask, Image.Image) and mask.getbbox() is None for mask in masks)
        return None if is_empty else "inpainter"


class InConDiffModularPipeline(ModularPipeline):
    """A modular pipeline that saves, beside its components, what diffusers needs to find our blocks again."""

    def save_pretrained(self, save_directory: str | os.PathLike, *args: Any, **kwargs: Any) -> None:
        super().save_pretrained(os.fspath(save_directory), *args, **kwargs)

    def save_config(self, save_directory: str | os.PathLike, push_to_hub: bool = False, **kwargs: Any) -> None:
        super().save_config(save_directory, push_to_hub, **kwargs)
        write_blocks_stub(Path(save_directory, self.config_name))


class InConDiffInpaintBlocks(_Described, SequentialPipelineBlocks):
    """Fills a hole with what other photos of the same place saw there. By default with the bundled weights."""

    block_names: ClassVar[list[str]] = ["align", "denoise", "paste"]

    def __init__(self, checkpoint: str | os.PathLike | None = None) -> None:
        self.block_classes = [
            step(checkpoint) for step in (InConDiffAlignStep, InConDiffDenoiseStep, InConDiffPasteStep)
        ]
        super().__init__()

    def followed_by(self, other: ModularPipelineBlocks) -> SequentialPipelineBlocks:
        """These blocks, and then another model's inpainting blocks for what no view saw."""
        return SequentialPipelineBlocks.from_blocks_dict({"incondiff": self, "handover": InConDiffHandoverStep(other)})

    def init_pipeline(self, pretrained_model_name_or_path: str | os.PathLike | None = None, **kwargs: Any) -> Any:
        """As in diffusers. A path or Hub id is a saved modular pipeline or a checkpoint of the plain pipeline."""
        if not (source := pretrained_model_name_or_path):
            return InConDiffModularPipeline(deepcopy(self), **kwargs)
        try:
            index = ModularPipeline.load_config(source)
        except OSError:  # It has no modular index.
            return InConDiffModularPipeline(type(self)(source), **kwargs)
        return InConDiffModularPipeline(deepcopy(self), os.fspath(source), modular_config_dict=index, **kwargs)

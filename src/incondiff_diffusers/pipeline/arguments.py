"""The arguments of a call: what is refused, what is ignored, and what goes on to an inpainter."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from ..base import InputError
from .handover import Inpainter
from .pipeline_output import OUTPUT_TYPES

TEXT = "prompt", "negative_prompt", "prompt_embeds", "negative_prompt_embeds", "guidance_scale", "clip_skip"
TENSORS = ["latents", "mask", "masked_image_latents"]
ABSENT_TENSORS = ["prompt_embeds", "negative_prompt_embeds", "pooled_prompt_embeds", "add_text_embeds", "add_time_ids"]
"""diffusers' stock callbacks ask for these. They are given empty ones."""
_WHOLE_NUMBERS = {"padding_mask_crop": 0} | dict.fromkeys(
    ["height", "width", "num_images_per_prompt", "num_inference_steps", "jump_length", "jump_n_sample"], 1
)
"""The least value of each."""


def check_arguments(arguments: Mapping[str, Any]) -> None:
    if arguments["masked_image_latents"] is not None:
        raise InputError("`masked_image_latents` belongs to a VAE, and there is none; `image` is enough.")
    if arguments["ip_adapter_image"] is not None or arguments["ip_adapter_image_embeds"] is not None:
        raise InputError("There is no IP-Adapter: pass the reference photo as `context_image`.")
    if arguments["mask"] is not None and arguments["mask_image"] is not None:
        raise InputError("Pass either `mask_image` or `mask`, not both.")
    if (kind := arguments["output_type"]) not in OUTPUT_TYPES:
        raise InputError(f"`output_type` must be one of {', '.join(OUTPUT_TYPES)}; got {kind!r}.")
    if not set(shown := shown_to_callback(arguments)) <= {*TENSORS, *ABSENT_TENSORS}:
        raise InputError(f"A callback can be given {TENSORS}; it asks for {list(shown)}.")
    for name, least in _WHOLE_NUMBERS.items():
        if (value := arguments[name]) is not None and (not isinstance(value, Integral) or value < least):
            raise InputError(f"`{name}` must be a whole number, {least} or more; got {value!r}.")
    if arguments["inpainter"] is None and arguments["inpainter_kwargs"]:
        raise InputError("`inpainter_kwargs` needs an `inpainter`.")
    if arguments["inpainter"] is not None and kind == "latent":
        raise InputError('An `inpainter` works on the finished picture, which `output_type="latent"` does not make.')
    if arguments["inpainter"] is not None and arguments["strength"] < 1:
        raise InputError("A `strength` below 1 would show the `inpainter` what is under the mask; leave it out.")


def shown_to_callback(arguments: Mapping[str, Any]) -> Sequence[str]:
    return getattr(arguments["callback_on_step_end"], "tensor_inputs", arguments["callback_on_step_end_tensor_inputs"])


def ignored_text(arguments: Mapping[str, Any], inpainter: Inpainter | None) -> list[str]:
    return [name for name in TEXT if arguments[name] is not None and not (inpainter and name in inpainter.accepted)]


def for_inpainter(arguments: Mapping[str, Any], inpainter: Inpainter, images: int) -> list[dict[str, Any]]:
    """Its arguments for each image. A list of prompts, or a batch of embeddings, has one entry for each or for all."""
    given = {name: arguments[name] for name in TEXT if arguments[name] is not None and name in inpainter.accepted}
    inpainter.check([*given, *(arguments["inpainter_kwargs"] or {})])
    lists = {name: value for name, value in given.items() if "prompt" in name and not isinstance(value, str)}
    for name, value in lists.items():
        if len(value) not in (1, images):
            raise InputError(f"`{name}` has {len(value)} entries for {images} images; pass one, or one for each.")
    own = [{name: value[index % len(value) :][:1] for name, value in lists.items()} for index in range(images)]
    return [given | entries | (arguments["inpainter_kwargs"] or {}) for entries in own]

"""A very small mask-unaware model, and short runs that start from it."""

import torch
from safetensors.torch import load_file

from incondiff_diffusers import InConDiffInpaintPipeline, InConDiffScheduler, InConDiffTransformer2DModel
from incondiff_diffusers.training.loop import train
from incondiff_diffusers.training.options import RECIPES, parse_options

SMALL = {"guide_width": 0, "patch_size": 4, "encoder_width": 64, "decoder_width": 64, "sample_size": 16}


def save_small_model(folder, prediction_type="epsilon", learn_variance=False):
    torch.manual_seed(0)
    model = InConDiffTransformer2DModel.from_preset("tiny", **SMALL, reference_size=16, learn_variance=learn_variance)
    settings = {
        "prediction_type": prediction_type,
        "variance_type": "learned_range" if learn_variance else "fixed_small",
    }
    scheduler = InConDiffScheduler(**RECIPES["paper"]["scheduler"] | settings)
    InConDiffInpaintPipeline(model, scheduler, num_inference_steps=2).save_pretrained(folder)
    return folder


def arguments(data, output_dir, model=None, **changes):
    flags = {"train_data_dir": data, "output_dir": output_dir, "pretrained_model_name_or_path": model}
    flags |= {"max_train_steps": 3, "train_batch_size": 2, "num_validation_images": 0, "report_to": "none"}
    flags |= {"dataloader_num_workers": 0} | changes
    return [f"--{name}" if value is True else f"--{name}={value}" for name, value in flags.items() if value is not None]


def run(*positional, **changes):
    return train(parse_options(arguments(*positional, **changes)))


def weights(folder):
    return load_file(folder / "transformer" / "diffusion_pytorch_model.safetensors")


def distance(a, b):
    """The root mean square difference of two models' weights."""
    a, b = weights(a), weights(b)
    assert a.keys() == b.keys()
    return float(torch.cat([(a[name] - b[name]).flatten() for name in a]).square().mean().sqrt())

"""Give a guided model new attention blocks, without changing what it predicts, if its own return only a constant.

    python scripts/reset_attention.py path/to/model path/to/copy

The head keeps that constant as a bias, and reads the new blocks through weights that start at zero.
"""

import argparse
from pathlib import Path

import torch

from incondiff_diffusers import InConDiffInpaintPipeline, InConDiffTransformer2DModel
from incondiff_diffusers.model.conditions import build_conditions


@torch.no_grad()
def reset_attention(old: InConDiffTransformer2DModel) -> InConDiffTransformer2DModel:
    torch.manual_seed(0)
    new = InConDiffTransformer2DModel.from_config(old.config).eval()
    kept = {name: weight for name, weight in old.state_dict().items() if name.startswith(("stem.", "head."))}
    new.load_state_dict({name: weight for name, weight in kept.items() if "to_tokens" not in name}, strict=False)

    image, layers = torch.randint(256, (1, 3, 128, 128)), torch.randint(256, (1, 1, 8, 128, 128))
    conditions = build_conditions(image, torch.ones(1, 1, 128, 128), [image], layers, old.config.patch_size)
    outputs: list[torch.Tensor] = []
    with old.head.up[0].register_forward_hook(lambda module, inputs, output: outputs.append(output)):
        old(torch.randn(image.shape), torch.tensor([-9.0]), conditions)
    if (spread := outputs[0].std((2, 3)).mean()) > 0.01:
        raise SystemExit(f"The attention blocks vary by {spread:.2f} over a picture. Resetting them would lose that.")
    new.head.up[0].weight.zero_()
    new.head.up[0].bias.copy_(outputs[0].mean((0, 2, 3)))
    return new


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("copy", type=Path)
    options = parser.parse_args()
    options.copy.mkdir(parents=True)
    pipe = InConDiffInpaintPipeline.from_pretrained(options.model, dtype=torch.float32)
    pipe.transformer = reset_attention(pipe.transformer)
    pipe.save_pretrained(options.copy)

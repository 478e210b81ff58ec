"""Fit the weights with which `model/edge_search.py` judges two ends to be one edge, on photos and rendered scenes."""

import argparse
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from incondiff_diffusers.data.augment import crop
from incondiff_diffusers.data.masks import blobs, random_hole
from incondiff_diffusers.data.rendering import render_scene
from incondiff_diffusers.mining.opening import open_collection
from incondiff_diffusers.model.conditions import to_signal
from incondiff_diffusers.model.edge_search import candidates, contour_points
from incondiff_diffusers.model.edges import Edges, read_at
from incondiff_diffusers.model.maps import blur, spread

SHAPE = 384, 384
FAINT_ERROR = 1e-3
"""A gain of less than this in the squared error does not show."""


def are_real(edges: Edges, truth: torch.Tensor, known: torch.Tensor) -> torch.Tensor:
    """Whether each is a crisp edge in the `truth`, whose ends tell what lies along it better than a smooth fill."""
    across = torch.linspace(-6, 6, 9)[:, None] * edges.normals[:, None, None]

    def strips(picture: torch.Tensor, along: torch.Tensor) -> torch.Tensor:
        middles = edges.starts[:, None] + along[..., None] * edges.directions[:, None]
        return read_at(picture, middles[:, :, None] + across)

    lengths, outward, way = edges.lengths[:, None], torch.linspace(0, 20, 6), torch.linspace(0.1, 0.9, 24)
    sharp, smooth = blur(truth[None])[0], spread(truth[None], known[None])[0]
    start, stop = (strips(sharp, along).mean(1, keepdim=True) for along in (0 * lengths - outward, lengths + outward))
    real = strips(sharp, way * lengths)
    guesses = torch.lerp(start, stop, way[:, None, None]), strips(smooth, way * lengths)
    carried, plain = ((guess - real).square().mean((1, 2, 3)) for guess in guesses)
    profile = real.mean(1)
    is_crisp = (profile[:, 5] - profile[:, 3]).norm(dim=1) > 0.4 * (profile.amax(1) - profile.amin(1)).norm(dim=1)
    return is_crisp & (carried + FAINT_ERROR < 0.6 * plain)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train_data_dir", type=Path)
    parser.add_argument("--pictures", type=int, default=600)
    options = parser.parse_args()
    collection, rng = open_collection(options.train_data_dir), np.random.default_rng(0)
    photos = torch.utils.data.ConcatDataset([collection.singles, *collection.scenes.values()])

    rows, labels = [], []
    for number in range(options.pictures):
        photo = photos[int(rng.integers(len(photos)))]
        rgb = crop(rng, photo, SHAPE) if number % 4 else render_scene(rng, [photo], [SHAPE])[0].image
        hole = random_hole(rng, SHAPE) if number % 3 == 0 else blobs(rng, SHAPE, 1, 0.3)
        truth, known = to_signal(torch.tensor(rgb).permute(2, 0, 1)), torch.tensor(~hole)[None].float()
        edges, clues = candidates(truth * known, known, contour_points(known))
        rows.append(clues[edges.weights > 0])
        labels.append(are_real(edges, truth, known)[edges.weights > 0])
    clues, real = torch.cat(rows), torch.cat(labels)

    weights = torch.zeros(clues.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=300, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        value = F.binary_cross_entropy_with_logits(clues @ weights, real.float())
        value.backward()
        return value

    optimizer.step(loss)
    print("Weights:", ", ".join(f"{weight:.2f}" for weight in weights.tolist()))
    taken = clues @ weights > 0
    print(f"Of {len(real)} pairs, {real.sum()} are edges. {taken.sum()} are taken, {(taken & real).sum()} rightly.")


if __name__ == "__main__":
    main()

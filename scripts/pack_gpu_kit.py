"""Pack the training photos and the LPIPS weights small enough to carry to a GPU machine without a network."""

import argparse
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from PIL import Image
from safetensors.torch import save_file

from incondiff_diffusers.base.fields import reduced, resize
from incondiff_diffusers.evaluation.lpips import download_weights
from incondiff_diffusers.images import read_photo
from incondiff_diffusers.sources.layouts import find_sources

SHORT_SIDE = 432


def shrink(source: Path, target: Path, quality: int) -> None:
    rgb = read_photo(source).rgb
    target.parent.mkdir(parents=True, exist_ok=True)
    small = resize(rgb, reduced(rgb.shape, max(1, min(rgb.shape[:2]) / SHORT_SIDE)))
    Image.fromarray(small).save(target, quality=quality)


def pack(path: Path) -> None:
    """Write the LPIPS weights with 8 bits each (15 MB)."""
    weights = download_weights()
    for name in [name for name in weights if name.startswith("features") and name.endswith("weight")]:
        weights[name.replace("weight", "scale")] = scale = weights[name].abs().amax((1, 2, 3), keepdim=True) / 127
        weights[name] = (weights[name] / scale).round().to(torch.int8)
    save_file(weights, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train_data_dir", type=Path)
    parser.add_argument("--output", type=Path, default=Path("kit/kit.tar.xz"))
    parser.add_argument("--quality", type=int, default=58, help="of the WebP photos")
    options = parser.parse_args()

    root = options.train_data_dir.resolve()
    sources = find_sources(root, manifests=False)
    if any(source.kind not in ("folder", "singles") for source in sources):
        parser.error("only plain folders of photos can be packed")
    paths = [path for source in sources for path in source.files]
    options.output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        targets = [Path(folder, "train", f"{path.relative_to(root)}.webp") for path in paths]
        list(pool.map(shrink, paths, targets, [options.quality] * len(paths)))
        pack(Path(folder, "lpips.safetensors"))
        with tarfile.open(options.output, "w:xz", preset=1) as archive:
            archive.add(folder, ".")
    print(f"{options.output}: {len(paths)} photos, {options.output.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()

"""Pack the training photos and the LPIPS weights small enough to carry to a GPU machine without a network."""

import argparse
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image

from incondiff_diffusers.data.layouts import find_sources
from incondiff_diffusers.evaluation.lpips import pack
from incondiff_diffusers.geometry.fields import reduced, resize
from incondiff_diffusers.images import read_photo

SHORT_SIDE = 432


def shrink(source: Path, target: Path, quality: int) -> None:
    rgb = read_photo(source).rgb
    target.parent.mkdir(parents=True, exist_ok=True)
    small = resize(rgb, reduced(rgb.shape, max(1, min(rgb.shape[:2]) / SHORT_SIDE)))
    Image.fromarray(small).save(target, quality=quality)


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

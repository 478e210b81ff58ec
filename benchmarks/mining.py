"""CPU time to mine 100 and 1,000 frames of each layout. The frames are those of a camera sliding along a wall."""

import argparse
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import av
import cv2
import numpy as np
from PIL import Image

from incondiff_diffusers.base.fields import resize
from incondiff_diffusers.data.rendering import procedural_textures
from incondiff_diffusers.mining import mine
from incondiff_diffusers.sources.layouts import find_sources

HEIGHT, WIDTH, FOCAL, DEPTH, SHIFT = 96, 128, 115, 5, 8
STEP = SHIFT * DEPTH / FOCAL


def frames(count: int) -> Iterator[np.ndarray]:
    """The upper half is twice as near, so that there is parallax."""
    tiles = procedural_textures(np.random.default_rng(0), 40)
    wall = np.hstack([resize(tile, (HEIGHT, HEIGHT)) for tile in tiles] * (1 + count // 100))
    for index in range(count):
        near, far = (wall[:, speed * index : speed * index + WIDTH] for speed in (SHIFT, SHIFT // 2))
        yield np.vstack([near[: HEIGHT // 2], far[HEIGHT // 2 :]])


def folder(root: Path, count: int) -> None:
    root.mkdir(exist_ok=True)
    for index, frame in enumerate(frames(count)):
        Image.fromarray(frame).save(root / f"{index}.jpeg", quality=95)


def video(root: Path, count: int) -> None:
    with av.open(str(root / "walk.mp4"), "w") as container:
        stream = container.add_stream("mpeg4", 25, width=WIDTH, height=HEIGHT, bit_rate=10**6)
        for frame in frames(count):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        container.mux(stream.encode())


def poses(root: Path, count: int) -> None:
    folder(root, count)
    rows = [f"{index}.jpeg,{index % 100 * 2},{index // 100 * 10},0" for index in range(count)]
    (root / "poses.csv").write_text("\n".join(["image,x,y,heading", *rows]))


def rgbd(root: Path, count: int) -> None:
    folder(root, count)
    intrinsics = [[FOCAL, 0, WIDTH / 2], [0, FOCAL, HEIGHT / 2], [0, 0, 1]]
    for index in range(count):
        np.save(root / f"{index}_depth.npy", np.full((HEIGHT, WIDTH), DEPTH, np.float32))
        camera = {
            "camera_intrinsics": intrinsics,
            "R_cam2world": np.eye(3).tolist(),
            "t_cam2world": [index * STEP, 0, 0],
        }
        (root / f"{index}_camera_params.json").write_text(json.dumps(camera))


def colmap(root: Path, count: int) -> None:
    """The hardest case, a landmark: every photo shares points with every other."""
    folder(root / "images", count)
    (model := root / "sparse" / "0").mkdir(parents=True)
    rng, images = np.random.default_rng(0), []
    tracks: list[list[str]] = [[] for _ in range(1000)]
    for index in range(count):
        seen = rng.choice(len(tracks), 500, replace=False)
        images += [
            f"{index + 1} 1 0 0 0 {rng.uniform(-3, 3)} 0 0 1 {index}.jpeg",
            " ".join(f"1 1 {p + 1}" for p in seen),
        ]
        for place, point in enumerate(seen):
            tracks[point].append(f"{index + 1} {place}")
    points = [f"{p + 1} {rng.normal()} {rng.normal()} {DEPTH} 0 0 0 1 {' '.join(t)}" for p, t in enumerate(tracks)]
    (model / "cameras.txt").write_text(f"1 SIMPLE_PINHOLE {WIDTH} {HEIGHT} {FOCAL} {WIDTH / 2} {HEIGHT / 2}\n")
    (model / "images.txt").write_text("\n".join(images) + "\n")
    (model / "points3D.txt").write_text("\n".join(points) + "\n")


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    cv2.setNumThreads(0)
    print("| Layout | 100 frames | 1,000 frames | Ratio | Pairs |\n|---|---|---|---|---|")
    for write in (colmap, rgbd, poses, video, folder):
        seconds, pairs = {}, {}
        for count in (10, 100, 1000):  # The first pays for imports.
            with tempfile.TemporaryDirectory() as root:
                write(Path(root), count)
                start = time.process_time()
                (source,) = find_sources(Path(root))
                pairs[count] = len(mine(source, Path(root, ".frames"), []))
                seconds[count] = time.process_time() - start
        times = f"{seconds[100]:.2f} s | {seconds[1000]:.2f} s | {seconds[1000] / seconds[100]:.1f}"
        print(f"| {write.__name__} | {times} | {pairs[100]:,}; {pairs[1000]:,} |", flush=True)


if __name__ == "__main__":
    main()

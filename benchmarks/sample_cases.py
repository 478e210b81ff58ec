"""Write cases for `incondiff evaluate` that need no download: scikit-image's stereo pair, and rendered scenes."""

import argparse
import json
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

from incondiff_diffusers.data.rendering import render_scene

MASKS_PER_STEREO_PHOTO, RENDERED_SCENES = 4, 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder")
    folder = parser.parse_args().folder
    if folder.exists():
        parser.error(f"{folder} already exists")

    scenes = {"stereo": data.stereo_motorcycle()[:2]}
    textures = [data.chelsea(), data.coffee(), data.rocket()]  # A person on a wall would count as a stranger.
    for seed in range(RENDERED_SCENES):
        views = render_scene(np.random.default_rng(seed), textures, [(384, 512)] * 2, baseline=0.3, transients=False)
        scenes[f"rendered{seed}"] = [view.image for view in views]
    for name, pair in scenes.items():
        (folder / name).mkdir(parents=True)
        for index, rgb in enumerate(pair):
            Image.fromarray(rgb).save(folder / name / f"{index}.png")

    # A case without a mask gets a random one, so a photo that is listed again gets another.
    photos = [("stereo", 0), ("stereo", 1)] * MASKS_PER_STEREO_PHOTO + [(name, 0) for name in list(scenes)[1:]]
    cases = [
        {"image": f"{name}/{index}.png", "contexts": [f"{name}/{1 - index}.png"], "data": name.rstrip("0123456789")}
        for name, index in photos
    ]
    (folder / "cases.json").write_text(json.dumps(cases, indent=1))


if __name__ == "__main__":
    main()

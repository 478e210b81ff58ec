"""Draws a scene and renders its views."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from .cameras import MOTIONS, Motion, place_cameras
from .lighting import Lighting
from .materials import build_atlas
from .raster import RenderedView, render_view
from .shapes import Builder
from .worlds import add_transients, build_room, build_street, viewpoint


def render_scene(
    rng: np.random.Generator,
    textures: Sequence[np.ndarray],
    sizes: Sequence[tuple[int, int]],
    *,
    kind: Literal["room", "street"] | None = None,
    motion: Motion | None = None,
    baseline: float | None = None,
    transients: bool = True,
    relight: bool = True,
) -> list[RenderedView]:
    """Render one view per (height, width) in `sizes` of a scene covered in a few of the uint8 RGB `textures`.

    View 0 is the target and has no transients. The others move away from it by `motion`, from a step aside
    (`baseline` 0) to about 35 degrees round the subject (1). Options left at None are drawn at random.
    Switching `transients` or `relight` changes nothing else about a seed's scene.
    """
    if kind not in (None, "room", "street"):
        raise ValueError(f"kind must be 'room' or 'street', got {kind!r}")
    if motion is not None and motion not in MOTIONS:
        raise ValueError(f"motion must be one of {', '.join(MOTIONS)}, got {motion!r}")
    if baseline is not None and not 0 <= baseline <= 1:
        raise ValueError(f"baseline must lie in 0..1, got {baseline}")
    if len(textures) == 0:
        raise ValueError("textures must hold at least one image")
    if len(sizes) == 0 or np.min(sizes) < 1:
        raise ValueError(f"sizes must hold at least one positive (height, width), got {sizes}")

    light_rng, transient_rng = (np.random.default_rng(seed) for seed in rng.integers(2**63, size=2))
    layout: str = kind or ("street" if rng.random() < 0.55 else "room")
    if layout == "room" and rng.random() < 0.35:
        layout = "table"
    atlas = build_atlas(rng, textures)
    eye, target = viewpoint(rng, layout)
    cameras = place_cameras(rng, sizes, eye, target, motion, baseline)
    world = Builder(rng, np.array([camera.eye for camera in cameras]))
    if layout == "street":
        build_street(world)
    else:
        build_room(world, table=layout == "table")

    extent = float(np.linalg.norm(eye - target))
    lighting = Lighting.draw(light_rng, extent)
    views = []
    for index, camera in enumerate(cameras):
        visitors = Builder(transient_rng, camera.eye[None])
        if index and transients:
            add_transients(visitors, camera.eye, layout)
        if index and relight:
            lighting = Lighting.draw(light_rng, extent)
        views.append(render_view(world.faces, visitors.faces, atlas, camera, lighting))
    return views

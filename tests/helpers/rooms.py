"""Rendered rooms in which one thing stands still, with the exact truth for every photo."""

from typing import NamedTuple

import numpy as np

from incondiff_diffusers.base.fields import dilate
from incondiff_diffusers.data.rendering.cameras import place_cameras
from incondiff_diffusers.data.rendering.lighting import Lighting
from incondiff_diffusers.data.rendering.materials import build_atlas
from incondiff_diffusers.data.rendering.raster import render_view
from incondiff_diffusers.data.rendering.shapes import DOWN, Builder
from incondiff_diffusers.data.rendering.worlds import build_room, viewpoint


class Room(NamedTuple):
    photos: list
    empty: list
    """The same photos without the thing."""
    masks: list
    """The thing in each, grown by two pixels."""
    views: list
    """The rendered views of the empty room, with their geometry."""


def room_with(thing, textures, seed, count=3, size=(240, 320), baseline=0.35, motion="sideways"):
    """`count` photos of a room with a "crate", a "bin" or a "chair" in front."""
    rng = np.random.default_rng(seed)
    atlas = build_atlas(rng, textures)
    eye, target = viewpoint(rng, "room")
    cameras = place_cameras(rng, [size] * count, eye, target + 0.3 * DOWN, motion, baseline)
    eyes = np.array([camera.eye for camera in cameras])
    world = Builder(rng, eyes)
    build_room(world, table=False)
    lighting = Lighting.draw(rng, float(np.linalg.norm(eye - target)))

    ahead = -eye * [1, 0, 1]
    place = -0.12 * ahead + rng.choice([-0.2, 0.2]) * np.cross(DOWN, ahead)
    front = Builder(rng, eyes)
    paint = front.paint(place, 0, rng.uniform(0.5, 1.3, 3))
    if thing == "crate":
        front.box(place, (0.5, 0.8, 0.45), rng.uniform(0, np.pi), paint)
    elif thing == "bin":
        front.column(place, 0.24, 0.85, paint)
    else:
        front.box(place - 0.42 * DOWN, (0.48, 0.08, 0.48), 0, paint)
        front.box(place - 0.5 * DOWN + [0, 0, 0.21], (0.48, 0.5, 0.06), 0, paint)
        for corner in ((-1, 0, -1), (-1, 0, 1), (1, 0, -1), (1, 0, 1)):
            front.box(place + 0.2 * np.array(corner), (0.06, 0.42, 0.06), 0, paint)

    full = [render_view(world.faces, front.faces, atlas, camera, lighting) for camera in cameras]
    empty = [render_view(world.faces, [], atlas, camera, lighting) for camera in cameras]
    masks = [dilate(view.transient, 2) for view in full]
    return Room([view.image for view in full], [view.image for view in empty], masks, empty)

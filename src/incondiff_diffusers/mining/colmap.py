"""COLMAP models, as MegaDepth has them: overlap from the 3D points that two photos share."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..base import require
from ..sources.layouts import DataSource
from ..sources.manifest import locate
from .selection import Candidate, angle_between, progress, sharing

_ANGLE_POINTS = 100  # About how many shared points give the angle of a pair. More are steadier, and take longer.


def candidates(source: DataSource, skipped: list[str]) -> Iterator[Candidate]:
    require("pycolmap", "data", str(source.path))
    import pycolmap

    for folder in source.files:
        try:
            model = pycolmap.Reconstruction(folder)
        except (ValueError, IndexError, RuntimeError, MemoryError) as error:
            skipped.append(f"{folder} is not a whole COLMAP model ({' '.join(str(error).split())})")
            continue
        paths, centres, seen = [], [], []
        for image in progress(sorted(model.images.values(), key=lambda image: image.name), f"Reading {source.scene}"):
            path = locate(source.path / "images", image.name)
            if not Path(path).is_file():
                skipped.append(f"{path}, named in {folder}, does not exist")
            elif image.has_pose and image.num_points3D:
                paths.append(path)
                centres.append(image.projection_center())
                seen.append(np.unique([point.point3D_id for point in image.get_observation_points2D()]))
        if not paths:
            continue
        ids = np.array(sorted(model.point3D_ids()))
        points = np.array([model.point3D(point).xyz for point in ids.tolist()])
        seen = [np.searchsorted(ids, own) for own in seen]
        visible = np.zeros(len(ids), bool)
        for i, others in enumerate(progress(sharing(seen), f"Comparing {source.scene}")):
            visible[seen[i]] = True
            for j in others:
                shared = seen[j][visible[seen[j]]]
                some = points[shared[:: max(1, len(shared) // _ANGLE_POINTS)]]
                overlap = len(shared) / (len(seen[i]) + len(seen[j]) - len(shared))
                angle = angle_between(some - centres[i], some - centres[j])
                yield Candidate(source.scene, paths[i], paths[j], overlap, angle)
            visible[seen[i]] = False

"""Photos with a position, a heading and a time, as StreetView has them: overlap from their fields of view."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from ..base import InputError
from ..sources.layouts import DataSource
from ..sources.manifest import locate
from ..sources.tables import Row, read_table
from .selection import CANDIDATES, Candidate, angle_between, progress, union_overlap

_EARTH_RADIUS = 6_371_000
_BLOCK = 500
"""Without a `scene` column, each block of this many metres is a scene."""
_SAME_VISIT_SECONDS, _SAME_VISIT_PREFERENCE = 3600, 0.8
_NEAR, _FAR = 0.3, 2.0  # The range that a camera sees, in typical distances. A wider one pairs more loosely.
_BEARINGS, _RANGES = np.reshape(np.meshgrid(np.linspace(-0.47, 0.47, 16), np.linspace(0.5, 1.5, 5)), (2, -1, 1))


@dataclass(frozen=True)
class PosedPhoto:
    """A photo with its camera. Lengths are in units of the typical distance to what is seen."""

    path: str
    centre: np.ndarray
    ahead: np.ndarray
    fov: float
    points: np.ndarray
    """A fan of points that it would see if nothing stood in the way."""
    time: float | None

    def sees(self, points: np.ndarray) -> np.ndarray:
        rays = points - self.centre
        lengths = np.linalg.norm(rays, axis=1)
        return (rays @ self.ahead > lengths * np.cos(self.fov / 2)) & (lengths > _NEAR) & (lengths < _FAR)


def candidates(source: DataSource, skipped: list[str], distance: float) -> Iterator[Candidate]:
    scenes: dict[str, list[PosedPhoto]] = {}
    for row in read_table(source.path, ["image", "heading"]):
        photo = _read_row(row, source.path.parent, distance)
        block = "block " + " ".join(str(int(x)) for x in np.round(photo.centre * distance / _BLOCK))
        name = row.text("scene") if "scene" in row.cells else block
        if Path(photo.path).is_file():
            scenes.setdefault(f"{source.scene}/{name}", []).append(photo)
        else:
            skipped.append(f"{photo.path}, listed in {row.where}, does not exist")
    for scene, photos in scenes.items():
        subjects = np.array([photo.centre + photo.ahead for photo in photos])
        nearest = KDTree(subjects).query(subjects, CANDIDATES + 1, distance_upper_bound=_FAR)[1].tolist()
        pairs = {(min(i, j), max(i, j)) for i, others in enumerate(nearest) for j in others if i != j < len(photos)}
        for i, j in progress(sorted(pairs), f"Comparing {scene}", unit="pair"):
            a, b = photos[i], photos[j]
            shared = a.points[b.sees(a.points)]
            if a.path != b.path and (overlap := union_overlap(len(shared) / len(a.points), a.sees(b.points).mean())):
                # On another visit, other cars and people stand in the way, which is what a context is for.
                same_visit = a.time is not None and b.time is not None and abs(a.time - b.time) < _SAME_VISIT_SECONDS
                angle = angle_between(shared - a.centre, shared - b.centre)
                yield Candidate(scene, a.path, b.path, overlap, angle, _SAME_VISIT_PREFERENCE if same_visit else 1)


def _read_row(row: Row, folder: Path, distance: float) -> PosedPhoto:
    if {"latitude", "longitude"} <= set(row.cells):
        latitude, longitude = np.radians([_within(row, "latitude", -90, 90), _within(row, "longitude", -180, 360)])
        east = np.array([-np.sin(longitude), np.cos(longitude), 0])
        up = np.array([np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)])
        centre = _EARTH_RADIUS * up
    elif {"x", "y"} <= set(row.cells):
        east, up = np.array([1.0, 0, 0]), np.array([0, 0, 1.0])
        centre = np.array([row.number("x"), row.number("y"), row.number("z", 0)])
    else:
        raise InputError(f"{row.where}: expected the columns latitude and longitude, or x and y in metres.")
    heading, pitch = np.radians([_within(row, "heading", -360, 360), _within(row, "pitch", -90, 90, 0)])
    fov, north = np.radians(_within(row, "fov", 5, 180, 90)), np.cross(up, east)
    ahead = np.cos(pitch) * (np.sin(heading) * east + np.cos(heading) * north) + np.sin(pitch) * up
    right = np.cos(heading) * east - np.sin(heading) * north
    points = centre / distance + _RANGES * (np.cos(fov * _BEARINGS) * ahead + np.sin(fov * _BEARINGS) * right)
    return PosedPhoto(locate(folder, row.text("image")), centre / distance, ahead, fov, points, _read_time(row))


def _within(row: Row, column: str, low: float, high: float, default: float | None = None) -> float:
    if not low <= (value := row.number(column, default)) <= high:
        raise InputError(f"{row.where}: '{column}' is {value:g}; expected degrees from {low} to {high}.")
    return value


def _read_time(row: Row) -> float | None:
    if not (text := row.cells.get("timestamp")):
        return None
    with suppress(ValueError):
        time = datetime.fromisoformat(text.replace("/", "-"))
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    with suppress(InputError):
        if 1e8 < (seconds := row.number("timestamp")) < 1e10:
            return seconds
    raise InputError(f"{row.where}: 'timestamp' is {text!r}; write it as 2024-02-01 13:30:00, or in Unix seconds.")

"""How far a warp bends the view's straight lines, and whether what a view saw arrives whole."""

import io

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy.spatial import KDTree

from incondiff_diffusers.base.fields import length, pixel_grid, project, sample
from incondiff_diffusers.geometry import View, alignment, build_guide
from incondiff_diffusers.geometry.epipolar import Epipolar
from incondiff_diffusers.geometry.ground import with_ground
from incondiff_diffusers.geometry.lines import straightened
from incondiff_diffusers.geometry.refinement import zoom
from incondiff_diffusers.geometry.stereo import Correspondences
from incondiff_diffusers.geometry.warps import warp_view
from incondiff_diffusers.geometry.windows import window_around

from helpers.pipelines import difference, fill

SHAPE = 240, 320
GRID = pixel_grid(SHAPE)
HOLE = np.zeros(SHAPE, bool)
HOLE[70:190, 120:200] = True
TURN = np.array([[1.0, 0.02, 6], [-0.02, 1.0, 3], [4e-5, 0, 1]])


def bend(positions, a, b):
    """The farthest that the view's line from `a` to `b` lies from a straight one, once it is warped into the hole."""
    line = np.linspace(a, b, 200)
    gaps, nearest = KDTree(positions.reshape(-1, 2)).query(line)
    points = GRID.reshape(-1, 2)[nearest] + line - positions.reshape(-1, 2)[nearest]
    points = points[(gaps < 1) & HOLE.ravel()[nearest]]
    assert len(points) > 50
    points -= points.mean(0)
    return np.abs(points @ np.linalg.svd(points, full_matrices=False)[2][1]).max()


def worst_bend(positions):
    upright = [bend(positions, (x, 60), (x, 200)) for x in (140, 160, 180)]
    return max(*upright, *(bend(positions, (110, y), (220, y)) for y in (95, 130, 165)))


@pytest.fixture
def wall(textures):
    return cv2.addWeighted(cv2.resize(textures[1], SHAPE[::-1]), 0.8, _speckles(0), 0.2, 0)


def _speckles(seed):
    return cv2.resize(np.random.default_rng(seed).integers(0, 256, (80, 107, 3), np.uint8), SHAPE[::-1])


def with_walkers(picture, columns):
    """Each has another pose at each place."""
    picture = picture.copy()
    for x in columns:
        picture[150:235, x : x + 18] = _speckles(x)[:85, :18] // 3
    return picture


@pytest.mark.parametrize("parallax", [-14, 9, 25])
def test_an_island_of_false_matches_does_not_bend_a_flat_wall(wall, parallax):
    view, island = cv2.warpPerspective(wall, TURN, SHAPE[::-1]), np.zeros(SHAPE, bool)
    island[100:125, 98:120] = True
    known = ~HOLE
    ends = project(GRID + island[..., None] * np.float32([parallax, 0]), TURN)
    matches = Correspondences(Epipolar.flat(TURN), GRID[known], ends[known], np.ones(known.sum(), np.float32))
    for layer in warp_view(View(wall, HOLE), View(view), matches).layers:
        assert worst_bend(layer.positions) < 0.2
        assert length(layer.positions - project(GRID, TURN))[HOLE].max() < 0.3


@pytest.mark.slow
def test_a_burst_with_walkers_is_one_homography_and_takes_no_stereo(wall, monkeypatch):
    monkeypatch.setattr(alignment, "detect", None)
    monkeypatch.setattr(alignment, "densify", None)
    photo = with_walkers(wall, [90, 150, 210])
    views = [cv2.warpPerspective(with_walkers(wall, x), TURN, SHAPE[::-1]) for x in ([98, 165, 222], [70, 130, 250])]
    guide = build_guide(View(photo, HOLE), [View(view) for view in views])
    assert len(guide.views) == len(views)
    for layer in guide.layers:
        assert worst_bend(layer.positions) < 0.3
        assert length(layer.positions - project(GRID, TURN))[HOLE].max() < 0.5


def test_walkers_are_not_explained_by_a_ground_that_shears_them_away(wall):
    plain = wall.copy()
    plain[150:] = 120 + _speckles(9)[150:] // 12
    photo, view = with_walkers(plain, [20, 60, 210, 260]), with_walkers(plain, [45, 85, 235, 285])
    still = ~HOLE & (photo == view).all(2)
    matches = Correspondences(Epipolar.flat(np.eye(3)), GRID[still], GRID[still], np.ones(still.sum(), np.float32))
    assert with_ground(View(photo, HOLE), View(view), matches) is matches


def box_before_a_wall(wall, step):
    """The box has 8 pixels more parallax a step, and a corner in the hole."""
    picture = np.roll(wall // 2, 3 * step, 1)
    box = 150 + _speckles(5)[:110, :110] // 3
    box[:, 80:83] = 20
    picture[110:220, 65 + 11 * step : 175 + 11 * step] = box
    return picture


@pytest.mark.parametrize("step", [-1, 1])
def test_the_edges_of_a_box_before_a_wall_stay_straight_and_at_its_depth(wall, step):
    guide = build_guide(View(box_before_a_wall(wall, 0), HOLE), [View(box_before_a_wall(wall, step))])
    positions = guide.layers[0].positions
    for x in (146, 171):
        assert bend(positions, (x + 11 * step, 115), (x + 11 * step, 215)) < 0.5
    assert np.abs(positions[120:185, 125:168, 0] - GRID[120:185, 125:168, 0] - 11 * step).max() < 1
    assert np.median(np.abs(positions[75:100, 125:195, 0] - GRID[75:100, 125:195, 0] - 3 * step)) < 0.5


def test_a_wavy_warp_is_made_straight_along_the_views_edges(wall):
    view = wall // 3
    view[:, 160:] += 120
    wavy = GRID + HOLE[..., None] * np.float32([2, 0]) * np.sin((GRID[..., 1:] - 70) * np.float32(np.pi / 30))
    (positions,) = straightened(View(view, HOLE), View(view), [wavy], ~HOLE)
    assert bend(positions, (160, 60), (160, 200)) < 0.3 < 1.5 < bend(wavy, (160, 60), (160, 200))
    assert length(positions - wavy)[:, :110].max() < 0.05


def test_a_windows_correction_does_not_follow_something_that_moved_beside_the_hole(wall):
    photo, view, patch = wall.copy(), wall.copy(), _speckles(3)[:26, :22]
    photo[115:141, 98:120], view[115:141, 103:125] = patch, patch
    guide = build_guide(View(photo, HOLE), [View(view)])
    for layer in zoom(guide, photo, HOLE, window_around(HOLE, None, HOLE.size)).layers:
        assert length(layer.positions - GRID)[HOLE].max() < 0.7


def board():
    """Chalk on a plain board, a view of it with glare, and the strokes in the hole."""
    chalk = np.zeros(SHAPE, np.uint8)
    for row, words in enumerate(
        ("Soup of the day: leek", "Bread & butter, 2.50", "Ask for more wine!", "No dogs or cats")
    ):
        cv2.putText(chalk, words, (12, 45 + 52 * row), cv2.FONT_HERSHEY_SIMPLEX, 0.9, 255, 1, cv2.LINE_AA)
    truth = np.dstack([70 + 0.6 * chalk] * 3)
    glare = 0.45 * np.exp(-((length(GRID - np.float32([130, 110])) / 110) ** 2))[..., None]
    aside = np.array([[0.85, 0.03, 22], [-0.05, 0.95, 14], [-3e-4, 0, 1]])
    view = sample(
        (truth + glare * (255 - truth)).astype(np.uint8), project(GRID, np.linalg.inv(aside)), cv2.INTER_CUBIC
    )
    return truth.astype(np.uint8), view, HOLE & (chalk > 200)


@pytest.mark.slow
def test_chalk_arrives_at_full_strength_from_a_view_with_glare(bundled):
    truth, view, strokes = board()
    assert (fill(bundled, truth, HOLE, view)[strokes].mean() - 70) / (truth[strokes].mean() - 70) > 0.8


@pytest.mark.slow
def test_a_nudge_to_the_input_gives_nearly_the_same_fill(bundled, wall):
    def saved(picture):
        Image.fromarray(picture).save(file := io.BytesIO(), "JPEG", quality=85, subsampling=0)
        return np.array(Image.open(file))

    photo, view = box_before_a_wall(wall, 0), box_before_a_wall(wall, -1)
    plain, again = fill(bundled, photo, HOLE, view), fill(bundled, saved(photo), HOLE, saved(view))
    mirrored = fill(bundled, *(x[:, ::-1].copy() for x in (photo, HOLE, view)))[:, ::-1]
    assert difference(again[HOLE], plain[HOLE]) < 5 and difference(mirrored[HOLE], plain[HOLE]) < 5

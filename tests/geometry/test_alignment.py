"""Alignment inside the hole, against the exact geometry of rendered scenes."""

import cv2
import numpy as np
import pytest
from skimage import data

from incondiff_diffusers.base.fields import length, pixel_grid, project, sample
from incondiff_diffusers.data.rendering import procedural_textures, render_scene
from incondiff_diffusers.geometry import View, build_guide, quilted
from incondiff_diffusers.geometry.alignment import align
from incondiff_diffusers.geometry.keypoints import detect, match_keypoints
from incondiff_diffusers.model.conditions import pack_layers

from helpers.geometry import correspondence

SHAPE = 240, 320
HOLE = np.zeros(SHAPE, bool)
HOLE[85:165, 125:195] = True


def render(textures, seed, views=1, **options):
    options = {"transients": False, "baseline": 0.3} | options
    return render_scene(np.random.default_rng(seed), textures, [SHAPE] * (views + 1), **options)


def residuals(layer, photo, view):
    """How far, in pixels, the layer reads from the true spot, for each hole pixel that the view sees."""
    positions, seen = correspondence(photo, view)
    return length(layer.positions - positions)[HOLE & seen]


def psnr(picture, truth, region=HOLE):
    return 10 * np.log10(255**2 / np.mean((picture[region].astype(float) - truth[region]) ** 2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("motion", "views", "bound"),
    [
        ("rotation", 1, 0.3),
        ("roll", 1, 0.6),
        ("zoom", 1, 0.6),
        # The hole hides the scene's subject, whose depth one view can only guess and two can measure.
        ("forward", 1, 2.0),
        ("sideways", 1, 2.0),
        ("sideways", 2, 0.8),
        ("orbit", 2, 1.5),
    ],
)
def test_error_inside_the_hole_is_bounded(textures, motion, views, bound):
    errors = []
    for seed, kind in enumerate(("room", "street", "room")):
        photo, *others = render(textures, seed, views, kind=kind, motion=motion)
        guide = build_guide(View(photo.image, HOLE), [View(view.image) for view in others])
        assert len(guide.views) == len(others)
        errors.append(np.median(residuals(guide.layers[0], photo, others[0])))
    assert np.median(errors) < bound, errors


def test_a_flat_scene_keeps_straight_lines(textures):
    photo = cv2.resize(textures[0], SHAPE[::-1])
    plane = np.array([[0.9, 0.15, 5], [-0.05, 1.0, 12], [-3e-4, 5e-4, 1]])
    view = cv2.warpPerspective(photo, plane, SHAPE[::-1])
    layer = build_guide(View(photo, HOLE), [View(view)]).layers[0]
    assert length(layer.positions - project(pixel_grid(SHAPE), plane))[HOLE].max() < 0.7


def two_layers(textures, shift):
    """A red post before a grey wall, seen from `shift` steps to the side. The post has 9 pixels of parallax a step."""
    wall = cv2.cvtColor(cv2.cvtColor(cv2.resize(textures[1], (400, 240)), cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    picture = wall[:, 40 + 2 * shift : 360 + 2 * shift] // 2 + 110
    post = cv2.resize(textures[2], (200, 240))[:, :60] // 3 + np.uint8([150, 0, 0])
    picture[:, 160 - 11 * shift : 220 - 11 * shift] = post
    return picture


@pytest.mark.parametrize("shift", [-1, 1])
def test_a_depth_edge_stays_sharp_and_the_near_side_wins(textures, shift):
    photo = two_layers(textures, 0)
    layer = build_guide(View(photo, HOLE), [View(two_layers(textures, shift))]).layers[0]
    red = layer.colours[95:155, :, 0] - layer.colours[95:155, :, 2] > 40
    assert red[:, 163:190].mean() > 0.98
    assert red[:, 130:149].mean() < 0.02
    assert (layer.visible[95:155, 151:158].mean() < 0.5) == (shift == 1)  # The wall that the post hid from the view.


def test_another_exposure_and_white_balance_are_undone(textures):
    photo, view = render(textures, 0, kind="room", motion="rotation", relight=False)
    tinted = (view.image * [0.45, 0.55, 0.7] + 20).astype(np.uint8)
    plain, corrected = (build_guide(View(photo.image, HOLE), [View(x)]).blend() for x in (view.image, tinted))
    assert psnr(corrected, photo.image) > max(27, psnr(plain, photo.image) - 2)


@pytest.mark.slow
def test_edges_match_where_keypoints_do_not(textures):
    photo, view = render(textures, 1, kind="street", motion="sideways", baseline=0.05)
    night = (255 - view.image) // 3  # What was bright is dark.
    image, context = View(photo.image, HOLE), View(night)
    assert len(match_keypoints(detect(image.grey, image.known), detect(context.grey, context.known))[0]) < 18
    (matches,) = align(image, [context])
    truth = sample(correspondence(photo, view)[0], matches.points[None])[0]
    assert np.median(length(matches.view_points - truth)) < 1.5


@pytest.mark.slow
def test_an_unrelated_photo_is_left_out(textures):
    photo = render(textures, 0, kind="room")[0]
    stranger = render(procedural_textures(np.random.default_rng(9), 8), 5, kind="street")[0]
    guide = build_guide(View(photo.image, HOLE), [View(stranger.image)])
    assert not guide.views
    assert np.array_equal(pack_layers(guide), pack_layers(build_guide(View(photo.image, HOLE), [])))


@pytest.mark.slow
def test_two_views_give_the_depth_of_something_wholly_inside_the_hole(textures):
    def scene(shift):
        picture = two_layers(textures, shift)
        picture[105:145, 132 - 8 * shift : 158 - 8 * shift] = cv2.resize(textures[3], (200, 200))[:40, :26]
        return picture

    image, views = View(scene(0), HOLE), [View(scene(-1)), View(scene(-2))]
    alone, together = (
        build_guide(image, chosen).layers[0].positions[110:140, 137:153, 0] for chosen in (views[:1], views)
    )
    truth = np.arange(137, 153) + 8
    assert np.median(np.abs(alone - truth)) > 2
    assert np.median(np.abs(together - truth)) < 0.6


def test_views_from_a_camera_that_never_moved_give_the_truth(textures):
    photo = render(textures, 0, kind="room")[0].image
    assert psnr(build_guide(View(photo, HOLE), [View(photo)] * 3).blend() + 0.01, photo) > 40


@pytest.mark.slow
def test_a_plugged_in_matcher_is_used_and_never_sees_the_hole(textures):
    photo, view = render(textures, 1, kind="street", motion="sideways")
    positions, seen = correspondence(photo, view)
    blank = np.full_like(view.image, 128)  # Nothing here for the built-in matching.
    marked = np.where(HOLE[..., None], np.uint8([255, 0, 255]), photo.image)

    def matcher(image, context):
        assert not (image == [255, 0, 255]).all(2).any()
        return pixel_grid(SHAPE)[::9, ::9][seen[::9, ::9]], positions[::9, ::9][seen[::9, ::9]]

    assert not build_guide(View(marked, HOLE), [View(blank)]).views
    guide = build_guide(View(marked, HOLE), [View(blank)], matcher)
    assert np.median(residuals(guide.layers[0], photo, view)) < 3


@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (37, 53), (70, 33)])
@pytest.mark.parametrize("share", [0.0, 0.3, 1.0])
def test_any_size_and_hole_gives_a_valid_guide(shape, share):
    rng = np.random.default_rng(0)
    photo, hole = rng.integers(256, size=(*shape, 3), dtype=np.uint8), rng.random(shape) < share
    blend = quilted(build_guide(View(photo, hole), [View(photo), View(photo[:2])])).blend()
    assert np.array_equal(blend[~hole], photo[~hole])
    assert 0 <= blend.min() <= blend.max() <= 255.01


def test_ground_that_is_sheared_beyond_matching_is_found_by_its_outlines(textures):
    """A façade, and before it a plain square with a dark lawn and a shadow, from a long step aside."""
    wall = cv2.resize(textures[1], (360, 240))
    ground = np.full((240, 720, 3), 220, np.uint8)
    cv2.fillPoly(ground, [np.array([[150, 240], [230, 185], [380, 180], [450, 240]])], (60, 120, 40))
    cv2.fillPoly(ground, [np.array([[420, 160], [520, 160], [560, 190], [470, 200]])], (110, 110, 130))
    grid, pictures = pixel_grid(SHAPE), []
    below = np.maximum(grid[..., 1:] - 150, 0)
    for step in (0, 1):
        shift = step * (10 + 1.5 * below) * np.float32([1, 0])
        pictures.append(
            np.where(below > 0, sample(ground, grid + shift + np.float32([200, 0])), sample(wall, grid + shift))
        )
    hole = np.zeros(SHAPE, bool)
    hole[120:215, 160:200] = True
    layer = build_guide(View(pictures[0], hole), [View(pictures[1])]).layers[1]
    residuals = length(layer.positions - (grid - (10 + 1.5 * below) * [1, 0]))
    assert (
        np.median(residuals[hole & (below[..., 0] > 20)]) < 3 and np.median(residuals[hole & (below[..., 0] == 0)]) < 1
    )


def test_clouds_that_drift_do_not_make_a_view_from_the_same_spot_one_from_aside():
    clouds = cv2.resize(np.random.default_rng(0).normal(200, 14, (12, 30)), (700, 220), interpolation=cv2.INTER_CUBIC)
    photo = cv2.resize(data.stereo_motorcycle()[0], (600, 420), interpolation=cv2.INTER_AREA)
    view = photo.copy()
    photo[:220] = clouds[:, :600, None].clip(0, 255)
    view[:220] = clouds[:, 8:608, None].clip(0, 255)
    assert build_guide(View(photo, None), [View(view, None)]).views[0].is_same_spot

"""The renderer's pictures, depths and cameras must agree with one another."""

import cv2
import numpy as np
import pytest

from incondiff_diffusers.data.rendering import RenderedView, procedural_textures, render_scene

from helpers.geometry import correspondence

SIZES = [(144, 192), (160, 176)]
MOTIONS = ["sideways", "orbit", "forward", "rotation", "zoom", "roll"]
TEXTURES = procedural_textures(np.random.default_rng(0), 7)


def scene(seed, sizes=SIZES, textures=TEXTURES, **options):
    options = {"transients": False, "relight": False} | options
    return render_scene(np.random.default_rng(seed), textures, sizes, **options)


def eye(view):
    return np.linalg.inv(view.pose)[:3, 3]


def test_views_have_the_requested_sizes_and_rigid_poses():
    for view, (height, width) in zip(scene(0), SIZES, strict=True):
        assert (view.image.shape, view.image.dtype) == ((height, width, 3), np.uint8)
        assert (view.depth.shape, view.depth.dtype) == ((height, width), np.float32)
        assert (view.transient.shape, view.transient.dtype) == ((height, width), bool)
        assert view.intrinsics[:2, 2].tolist() == [(width - 1) / 2, (height - 1) / 2]
        np.testing.assert_allclose(view.pose[:3, :3] @ view.pose[:3, :3].T, np.eye(3), atol=1e-12)
        assert np.linalg.det(view.pose) == pytest.approx(1)


def test_the_seed_fixes_the_pictures():
    first, again, other = (scene(seed, transients=True, relight=True)[1].image for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert cv2.absdiff(first, other).mean() > 20


@pytest.mark.parametrize("kind", ["room", "street"])
@pytest.mark.parametrize("motion", MOTIONS)
def test_warping_by_the_correspondence_reproduces_the_image(kind, motion):
    a, b = scene(MOTIONS.index(motion), kind=kind, motion=motion, baseline=0.5)
    xy, seen = correspondence(a, b)

    def error(shift):
        warped = cv2.remap(b.image, xy + np.float32(shift), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return cv2.absdiff(warped, a.image)[seen].mean()

    assert seen.mean() > 0.35
    assert error((0, 0)) < 8
    assert error((0, 0)) < min(map(error, [(0.4, 0), (-0.4, 0), (0, 0.4), (0, -0.4)]))


def test_correspondence_hides_what_a_nearer_surface_covers():
    intrinsics, moved = np.diag([10.0, 10.0, 1.0]), np.eye(4)
    moved[0, 3] = -2
    wall, blank = np.full((4, 12), 10, np.float32), np.zeros((4, 12), bool)
    post = np.where(np.arange(12) == 5, np.float32(2), wall)
    image = np.zeros((4, 12, 3), np.uint8)
    a, b = RenderedView(image, wall, intrinsics, np.eye(4), blank), RenderedView(image, post, intrinsics, moved, blank)
    xy, seen = correspondence(a, b)
    np.testing.assert_allclose(xy[1], [(x - 2, 1) for x in range(12)], atol=1e-5)
    assert np.flatnonzero(~seen[1]).tolist() == [0, 1, 7]
    facing_away = RenderedView(image, wall, intrinsics, np.diag([-1.0, 1, -1, 1]), blank)
    assert not correspondence(a, facing_away)[1].any()


@pytest.mark.slow
def test_sift_matches_land_on_the_correspondence():
    a, b = scene(3, [(384, 512)] * 2, kind="room", motion="orbit", baseline=0.3)
    (keys_a, found_a), (keys_b, found_b) = (cv2.SIFT_create().detectAndCompute(v.image, None) for v in (a, b))
    good = [m for m, n in cv2.BFMatcher().knnMatch(found_a, found_b, k=2) if m.distance < 0.7 * n.distance]
    x, y = np.rint([keys_a[m.queryIdx].pt for m in good]).astype(int).T
    errors = np.linalg.norm(correspondence(a, b)[0][y, x] - [keys_b[m.trainIdx].pt for m in good], axis=1)
    assert (errors < 1.5).sum() > 100
    assert np.median(errors) < 0.8


def test_rotation_stays_in_place_and_a_wide_orbit_goes_round():
    a, b = scene(4, motion="rotation")
    np.testing.assert_allclose(eye(a), eye(b), atol=1e-12)
    assert abs(a.pose - b.pose)[:3, :3].max() > 0.02
    for baseline, degrees in ((0, 3), (1, 35)):
        a, b = scene(4, motion="orbit", baseline=baseline)
        azimuths = [np.degrees(np.arctan2(eye(view)[0], -eye(view)[2])) for view in (a, b)]
        assert abs(azimuths[0] - azimuths[1]) == pytest.approx(degrees, abs=5)


@pytest.mark.parametrize("seed", range(12))
def test_cameras_stay_clear_and_keep_looking_at_the_scene(seed):
    views = scene(seed, [(48, 64)] * 4, baseline=1.0, transients=True)
    for view in views:
        assert 0.25 < view.depth.min() <= view.depth.max() < 2e4
        assert correspondence(views[0], view)[1].mean() > 0.1


@pytest.mark.slow
def test_transients_change_only_the_pixels_they_mark():
    covered = 0
    for seed in range(4):
        (target, busy), (_, empty) = scene(seed, transients=True), scene(seed)
        assert not target.transient.any() and not empty.transient.any()
        np.testing.assert_array_equal(busy.image[~busy.transient], empty.image[~busy.transient])
        assert (busy.depth <= empty.depth * 1.001).all()
        assert not correspondence(busy, target)[1][busy.transient].any()
        covered += busy.transient.mean() / 4
    assert 0.01 < covered < 0.3


def test_relighting_changes_colours_but_not_geometry():
    (target, relit), (same_target, plain) = scene(5, relight=True), scene(5)
    np.testing.assert_array_equal(target.image, same_target.image)
    np.testing.assert_array_equal(relit.depth, plain.depth)
    assert 3 < cv2.absdiff(relit.image, plain.image).mean() < 60


def test_only_a_few_textures_are_read_and_any_size_will_do():
    read = []

    class Lazy:
        def __len__(self):
            return 1000

        def __getitem__(self, index):
            read.append(index)
            return TEXTURES[0][:40, :300]

    assert scene(6, textures=Lazy())[0].image.std() > 10
    assert len(read) == len(set(read)) == 7


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "cave"},
        {"motion": "dolly"},
        {"baseline": 1.5},
        {"sizes": []},
        {"sizes": [(0, 8)]},
        {"textures": []},
        {"textures": [np.zeros((8, 8), np.uint8)]},
    ],
)
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        scene(0, **options)

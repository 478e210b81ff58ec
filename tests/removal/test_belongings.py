"""Shadows, reflections and bags go with their owner, and a fill has the photo's light and grain."""

import cv2
import numpy as np
import pytest
from skimage import data

from incondiff_diffusers import remove_objects
from incondiff_diffusers.base.fields import closed, dilate
from incondiff_diffusers.detection.objects import Found, is_carried, paint
from incondiff_diffusers.removal.masks import mask
from incondiff_diffusers.scene import Frame, Overview, Scene
from incondiff_diffusers.scene.comparison import Comparison, Picture
from incondiff_diffusers.scene.extents import _faint_shade, extents

from helpers.figures import SCENE, ColourKey, keyed_segmenter, pure, shot
from helpers.pipelines import difference, fill

STREET = SCENE.copy()
STREET[90:] = 130 + cv2.resize(data.gravel()[:160, :370], (370, 160))[..., None] // 5
STREET[132:139, 100:149] //= 2  # Dark brickwork at the feet of a figure at column 150.


def region(*box):
    inside = np.zeros(STREET.shape[:2], bool)
    inside[box] = True
    return inside


def changed(where, change):
    scene = STREET.copy()
    scene[where] = change(scene[where])
    return scene


BELONGINGS = {
    "shadow": (region(slice(135, 141), slice(170, 235)), lambda ground: 0.55 * ground),
    "reflection": (region(slice(140, 172), slice(151, 169)), lambda ground: 0.6 * ground + (10, 70, 10)),
    "bag": (region(slice(112, 126), slice(170, 180)), lambda ground: (200, 40, 40)),
}


@pytest.mark.parametrize("kind", BELONGINGS)
def test_what_the_view_lacks_goes_and_what_it_has_stays(tiny_pipe, kind):
    where, change = BELONGINGS[kind]
    photo, where = shot(60, [150], scene=changed(where, change)), where[40:200, 60:280]
    hole = remove_objects(tiny_pipe, photo, "person", shot(72, scene=STREET), segmenter=keyed_segmenter()).mask
    assert hole[where].mean() > 0.97
    assert not hole[~dilate(where | pure(photo), 6)].any()


def test_a_shadow_goes_to_its_tip_where_the_view_has_another_one(tiny_pipe):
    where, darken = BELONGINGS["shadow"]
    photo = shot(60, [150], scene=changed(where, darken))
    view = shot(72, scene=changed(region(slice(135, 141), slice(226, 290)), darken))
    hole = remove_objects(tiny_pipe, photo, "person", view, segmenter=keyed_segmenter()).mask
    assert hole[where[40:200, 60:280]].mean() > 0.97


def test_a_shadow_that_leaves_the_feet_along_a_larger_one_goes_from_its_root():
    street, bodies = np.full((200, 300, 3), 180, np.uint8), np.zeros((200, 300), np.int32)
    street[:, :174] = 90  # A building's shadow, in which the figure stands.
    photo = street.copy()
    photo[138:148, 165:250], bodies[36:146, 140:165] = 90, 1
    grown = extents([Picture(own, np.ones(bodies.shape, bool)) for own in (photo, street)], bodies)
    assert grown[139:145, 165:250].all()


def test_a_shadow_that_was_found_on_a_riser_is_followed_onto_the_tread():
    steps, (shadow, found, nothing) = np.full((100, 200, 3), 200, np.uint8), np.zeros((3, 100, 200), bool)
    steps[np.arange(100) % 24 < 12] = 130
    shadow[40:56, 60:120], found[48:56, 60:120] = True, True
    photo = np.where(shadow[..., None], 0.6 * steps, steps)
    comparison = Comparison([Picture(own, ~nothing) for own in (photo, steps, steps)])
    more = _faint_shade(comparison, found, nothing, nothing)
    assert more[42:48, 62:118].all() and not more[~dilate(shadow, 4)].any()


@pytest.mark.slow
def test_a_shadow_beside_a_mask_does_not_darken_the_fill(bundled):
    shade = region(slice(124, 146), slice(170, 215))
    photo, truth = shot(60, [150], scene=changed(shade, lambda ground: 0.7 * ground)), shot(60, scene=STREET)
    hole = dilate(pure(photo), 3)
    filled, beside = fill(bundled, photo, hole, shot(72, scene=STREET)), np.s_[86:102, 103:113]
    assert abs(filled[beside].mean() - truth[beside].mean()) < 3  # The shadow is 45 levels deep.
    assert (filled == photo)[~hole].all()


@pytest.mark.slow
@pytest.mark.parametrize(("own", "theirs", "softness"), [(6, 6, 0), (6, 0, 0), (6, None, 0), (2, 8, 0), (6, 0, 0.7)])
def test_the_fill_has_the_photos_grain(bundled, own, theirs, softness):
    rng, scene = np.random.default_rng(0), data.rocket()[:320, 200:600].astype(np.float32)

    def noisy(picture, level):
        noise = rng.standard_normal(picture.shape, np.float32)
        noise = cv2.GaussianBlur(noise, (0, 0), softness) if softness else noise
        return (picture + level * noise / noise.std()).clip(0, 255).round().astype(np.uint8)

    def grain(picture):
        values = picture.astype(np.float32)
        return (values - cv2.GaussianBlur(values, (0, 0), 1.5))[95:165, 165:225].std()

    moved = cv2.warpAffine(scene, np.float32([[1.01, 0.01, 6.4], [-0.01, 1.01, 3.5]]), (400, 320), borderMode=1)
    photo, hole = noisy(scene, own), np.pad(np.ones((80, 70), bool), ((90, 150), (160, 170)))
    assert (
        0.8 < grain(fill(bundled, photo, hole, None if theirs is None else noisy(moved, theirs))) / grain(photo) < 1.25
    )


def hole_of(photo, views, figures):
    scene = Scene(Frame(photo), [Frame(view) for view in views])
    return mask(Overview(scene, paint(figures, photo.shape)), figures).hole


def test_a_group_of_people_gets_no_box():
    photo, outline = shot(60, scene=STREET), np.zeros((80, 40), bool)
    outline[:10], outline[:, 18:22] = True, True
    people = [Found("person", np.s_[20:100, left : left + 40], outline) for left in (40, 55, 70)]
    hole = hole_of(photo, [shot(72, scene=STREET)], people)
    assert hole[80, 55 + 20] and not hole[80, 55 + 12] and not hole[105:].any()


@pytest.mark.slow
def test_in_a_burst_a_clip_that_sticks_out_of_a_large_outline_goes():
    street = cv2.resize(STREET, None, fx=6, fy=6)
    photo, clip = street[:1300, 300:1500].copy(), np.s_[300:316, 700:708]
    photo[200:1100, 500:700], photo[clip] = (20, 20, 60), 255
    figure = Found("person", np.s_[150:1150, 450:750], np.pad(np.ones((90, 20), bool), 5))
    views = [street[:1300, left : left + 1200] for left in (280, 330)]
    assert not figure.region(photo.shape)[150:166, 250:258].all()
    hole = hole_of(photo, views, [figure])
    assert hole[clip].all() and not hole[200:1000, 730:].any()


def test_a_slit_between_the_feet_goes_with_its_owner():
    photo, outline = shot(60, scene=STREET), np.ones((110, 40), bool)
    outline[70:, 17:24] = False
    figure = Found("person", np.s_[30:140, 90:130], outline)
    assert not figure.region(photo.shape)[100, 20]
    hole = hole_of(photo, [shot(72, scene=STREET)], [figure])
    assert hole[130, 110] and not hole[:, 135:].any()


@pytest.mark.slow
def test_someone_who_is_kept_keeps_feet_and_shadow_and_is_no_patch(bundled):
    shadows = region(slice(135, 141), slice(120, 142)) | region(slice(135, 141), slice(176, 215))
    photo = shot(60, [100, 156], scene=changed(shadows, lambda ground: 0.55 * ground))
    kept, shadows = pure(shot(60, [100])), shadows[40:200, 60:280]
    for views in ([shot(72, scene=STREET)], None):
        result = remove_objects(bundled, photo, "person", views, segmenter=keyed_segmenter(), keep=[(50, 80)])
        filled = np.asarray(result.images[0], int)
        assert not result.mask[kept].any() and not result.mask[:, :85][shadows[:, :85]].any()
        assert views is None or result.mask[:, 116:][shadows[:, 116:]].mean() > 0.97
        assert (filled[..., 1] - filled[..., ::2].max(2))[result.mask].max() < 30


@pytest.mark.slow
def test_a_lamp_post_in_front_of_people_in_every_frame_stays_whole(bundled):
    def frame(left, column):
        picture = shot(left, [column], scene=STREET).copy()
        picture[20:, 158 - left : 162 - left] = 250, 240, 40
        return picture

    class Outlines(ColourKey):
        def _things(self, rgb, classes, slack):
            """Like the real outliner's, they span the post."""
            whole = np.where(closed(pure(rgb.astype(int) - slack), 4)[..., None], np.uint8([0, 200, 0]), rgb)
            return super()._things(whole, classes, slack)

    segmenter, photo = keyed_segmenter(), frame(60, 150)
    segmenter._model = Outlines()
    result = remove_objects(
        bundled, photo, "person", [frame(66, 143), frame(52, 157), frame(70, 146)], segmenter=segmenter
    )
    post = np.s_[60:100, 99:101]
    assert difference(np.asarray(result.images[0])[post], photo[post]) < 25


def test_a_second_find_over_an_arm_does_not_cut_it_off_someone_who_is_kept(tiny_pipe):
    class WithArm(ColourKey):
        def __call__(self, rgb, classes):
            arm = Found("person", np.s_[66:80, 40:46], np.ones((14, 6), bool))
            return [*super().__call__(rgb, classes), arm]

    segmenter = keyed_segmenter()
    segmenter._model = WithArm()
    hole = remove_objects(tiny_pipe, shot(60, [100, 220]), "person", segmenter=segmenter, keep=[(55, 90)]).mask
    assert not hole[:, :100].any()
    assert hole[60:100, 160:180].all()


def test_a_bicycle_goes_with_its_rider_and_not_with_a_passer_by():
    bicycle = np.array([80, 100, 180, 160])
    assert is_carried("bicycle", bicycle, np.array([[110, 50, 150, 145]]))
    assert not is_carried("bicycle", bicycle, np.array([[110, 60, 160, 200], [190, 60, 220, 160]]))


@pytest.mark.parametrize(("colour", "goes"), [((125, 125, 125), False), ((230, 230, 120), True)])
def test_from_another_spot_a_light_bag_goes_and_a_sheen_stays(colour, goes):
    wall, bodies = np.full((200, 200, 3), 100, np.uint8), np.zeros((200, 200), np.int32)
    photo = wall.copy()
    photo[70:100, 110:135], bodies[40:150, 85:110] = colour, 1
    grown = extents([Picture(own, np.ones(bodies.shape, bool)) for own in (photo, wall, wall)], bodies)
    assert grown[72:98, 112:133].mean() == goes


def test_someone_who_stands_beside_the_figure_in_most_views_adds_little_to_its_mask():
    wall, bodies = np.full((200, 200, 3), 160, np.uint8), np.zeros((200, 200), np.int32)
    view = wall.copy()
    view[60:140, 110:135], bodies[40:150, 85:110] = 60, 1
    grown = extents([Picture(own, np.ones(bodies.shape, bool), True) for own in (wall, view, view)], bodies)
    assert (grown > bodies)[60:140, 110:135].mean() < 0.25

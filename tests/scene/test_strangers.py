"""What a view must not bring into a fill: strangers, the photo itself, and a mirror image."""

import io
from dataclasses import replace

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from skimage import data

from incondiff_diffusers import Alignment, InputError, Segmenter, StrangerCheckWarning, UnmatchedContextWarning
from incondiff_diffusers.base.fields import dilate
from incondiff_diffusers.detection.detector import Detection, Detector
from incondiff_diffusers.detection.objects import Found, Glimpse, paint
from incondiff_diffusers.scene import Frame, Unwanted, scene, strangers
from incondiff_diffusers.scene.comparison import Comparison, Picture

from helpers.figures import SCENE, keyed_segmenter, pure, shot, with_astronaut
from helpers.pipelines import difference, fill, planned, seeded

HOLE = np.pad(np.ones((56, 40), bool), ((52, 52), (80, 100)))  # Around a figure at column 150 of the scene.


def greenness(picture, region):
    return (picture[..., 1].astype(int) - picture[..., ::2].max(2))[region].mean()


@pytest.fixture
def unwanted():
    return Unwanted(keyed_segmenter())


@pytest.mark.slow
def test_by_default_a_real_person_in_a_lone_view_stays_out(bundled):
    truth = data.rocket()
    (view, body), hole = with_astronaut(truth, 380, 130, 170), np.zeros(truth.shape[:2], bool)
    hole[115:315, 375:515] = True
    photo, view = np.where(hole[..., None], np.uint8(255), truth), np.roll(view, 9, 1)
    result = bundled(photo, hole, view, generator=seeded())
    brought = fill(bundled, photo, hole, view, ignore_strangers=False)
    assert difference(np.asarray(result.images[0])[body], truth[body]) < 0.4 * difference(brought[body], truth[body])
    assert result.coverage[0][body].mean() < 0.1 < 0.8 < result.coverage[0][hole & ~dilate(body, 20)].mean()
    assert result.context_reports[0][0].mask()[np.roll(body, 9, 1)].mean() > 0.95


def test_one_clean_view_of_two_gives_the_background(bundled, unwanted):
    truth, figure = shot(60), pure(shot(60, [150]))
    filled = planned(bundled, shot(60, cars=[150]), HOLE, [shot(66, [150]), shot(45)], unwanted)
    assert difference(filled[figure], truth[figure]) < 8


def test_someone_half_hidden_in_the_photo_is_restored(bundled, unwanted):
    truth = shot(60, [170])
    filled = planned(bundled, truth, HOLE, shot(66, [170]), unwanted)
    assert greenness(filled, HOLE & pure(truth)) > 0.8 * greenness(truth, HOLE & pure(truth))


@pytest.mark.slow
def test_a_statue_is_restored_unless_its_class_is_unwanted(bundled, unwanted):
    truth, views = shot(60, [150]), [shot(66, [150]), shot(45, [150])]
    statue = pure(truth)
    assert greenness(planned(bundled, truth, HOLE, views, unwanted), statue) > 100
    assert unwanted.segmenter._model.glances == 0, "views that agree need no detector"
    assert greenness(planned(bundled, truth, HOLE, views, Unwanted(unwanted.segmenter, ["person"])), statue) < 10


@pytest.mark.slow
def test_each_call_that_cannot_search_says_so_and_a_later_one_tries_again(bundled, monkeypatch):
    tries = []

    def load(device):
        tries.append(device)
        if len(tries) < 3:
            raise InputError("There is no network.")
        return keyed_segmenter()

    monkeypatch.setattr(strangers, "Segmenter", load)
    for count in (1, 2):
        with pytest.warns(StrangerCheckWarning, match="no network") as caught:
            result = bundled(shot(60, [150]), HOLE, shot(70))
        assert sum(own.category is StrangerCheckWarning for own in caught) == 1
        assert len(tries) == count and "no network" in result.context_reports[0][0].unsearched
        assert difference(np.asarray(result.images[0])[HOLE], shot(60)[HOLE]) < 5
    (report,) = bundled(shot(60, cars=[150]), HOLE, shot(66, [150])).context_reports[0]
    assert report.unsearched is None and report.mask()[pure(shot(66, [150]))].all()


@pytest.mark.parametrize("size", [(220, 160), (154, 112), (440, 320)])
def test_a_copy_of_the_photo_is_left_out(tiny_pipe, size):
    photo = shot(60, [150])
    Image.fromarray(photo).resize(size, Image.Resampling.LANCZOS).save(file := io.BytesIO(), "JPEG", quality=75)
    with pytest.warns(UnmatchedContextWarning, match="view 1 is a copy of the image"):
        result = tiny_pipe(photo, HOLE, Image.open(file))
    assert result.context_used == [[False]] and not result.coverage[0][HOLE].any()


@pytest.mark.slow
def test_a_tripod_shot_from_which_a_speck_has_gone_is_no_copy(tiny_pipe):
    view = cv2.resize(data.coffee(), (1500, 1000))
    photo, hole = view.copy(), np.zeros(view.shape[:2], bool)
    photo[500:504, 700:703], hole[495:510, 695:710] = (0, 255, 0), True
    assert tiny_pipe(photo, hole, view).context_used == [[True]]


@pytest.mark.slow
def test_a_mirrored_view_of_a_nearly_symmetrical_place_is_left_out(tiny_pipe):
    half = data.coffee()[:200, 150:300]
    place = np.hstack([half, half[:, ::-1]])
    place[120:] = data.chelsea()[100:180, 100:400]
    hole = np.pad(np.ones((30, 30), bool), ((60, 110), (60, 200)))
    with pytest.warns(UnmatchedContextWarning, match="view 1 does not match"):
        assert tiny_pipe(place[:, :290], hole, [place[:, :9:-1], place[:, 10:]]).context_used == [[False, True]]


@pytest.mark.slow
def test_of_many_views_only_the_best_are_aligned(bundled, monkeypatch):
    counts, real = [], scene.build_guide
    monkeypatch.setattr(scene, "build_guide", lambda *both: counts.append(len(both[1])) or real(*both))
    hole = HOLE | np.pad(np.ones((10, 10), bool), ((70, 80), (205, 5)))
    views = [shot(4 * index, top=30 + index) for index in range(11)] + [shot(140)]
    result = bundled(shot(60, [150]), hole, views, generator=seeded())
    assert counts[0] <= 4 and 0 < sum(result.context_used[0]) <= counts[0] and result.context_used[0][-1]
    assert result.coverage[0][70:80, 205:215].mean() > 0.7, "only the last view saw the small hole"


@pytest.mark.slow
def test_a_box_does_where_only_the_detector_can_be_loaded(monkeypatch):
    def refuse(device):
        raise InputError("There is no network.")

    monkeypatch.setattr("incondiff_diffusers.detection.default.Outliner", refuse)
    view, body = with_astronaut(data.rocket()[100:350, 330:580], 40, 40, 170)
    things = [glimpse.outline() for glimpse in Segmenter().glance(view, ["person"])]
    assert paint(things, view.shape, generous=True)[body].mean() > 0.97


@pytest.mark.slow
def test_a_bin_that_a_stranger_seems_to_carry_does_not_vouch_for_them(bundled, unwanted, monkeypatch):
    glance = unwanted.segmenter.glance

    def with_the_ground_beside(rgb, classes):
        for glimpse in glance(rgb, classes):
            core, whole = paint([glimpse.outline()], rgb.shape), np.s_[0 : len(rgb), 0 : rgb.shape[1]]
            yield Glimpse.of(Found(glimpse.label, whole, dilate(core, len(rgb) // 3), core=core))

    monkeypatch.setattr(unwanted.segmenter, "glance", lambda *given: list(with_the_ground_beside(*given)))
    filled = planned(bundled, shot(60, cars=[150]), HOLE, shot(66, [150]), unwanted)
    assert greenness(filled, pure(shot(60, [150]))) < 20


def test_a_statue_that_parallax_has_shifted_is_vouched_for():
    photo, region = shot(60), np.pad(np.ones((80, 60), bool), ((40, 40), (80, 80)))
    view = np.where(region[..., None], shot(64), photo)
    assert Comparison([Picture(own, np.ones_like(region)) for own in (photo, view)]).are_alike(0, 1, region)


def test_the_wall_in_a_loose_outline_does_not_vouch_for_a_stranger():
    photo = np.full((100, 60, 3), 40, np.float32)
    photo[60:] = 220  # Sunlit ground under a dark wall, whose edge makes any two views correlate.
    region, stranger = np.pad(np.ones((80, 40), bool), 10), photo.copy()
    stranger[15:55, 24:36] = 130
    pictures = (Picture(own, np.ones_like(region)) for own in (photo, 0.8 * np.roll(photo, 2, 0), stranger))
    comparison = Comparison(list(pictures))
    assert comparison.are_alike(0, 1, region) and not comparison.are_alike(0, 2, region)


@pytest.fixture
def enlarged():
    """A photo that needs windows, its hole, and a function from a pan and people's columns to a view."""

    def view(left, people=()):
        return cv2.resize(shot(left, people), None, fx=4, fy=4, interpolation=cv2.INTER_NEAREST)

    return view(60), dilate(pure(view(60, [150])), 6), view


@pytest.mark.slow
def test_a_window_is_smaller_where_a_view_saw_its_hole_unless_a_stranger_hides_it(bundled, unwanted, enlarged):
    (photo, hole, view), areas = enlarged, []
    with bundled.transformer.register_forward_pre_hook(lambda _, inputs: areas.append(inputs[0].numel())):
        for context in (None, view(72), view(72, [150])):
            planned(bundled, photo, hole, context, unwanted, num_inference_steps=1)
    alone, seen, hidden = areas
    assert seen < 0.6 * alone and hidden == alone


@pytest.mark.slow
def test_a_window_whose_two_views_disagree_asks_a_third(bundled, enlarged):
    photo, hole, view = enlarged
    views = [view(64, [150]), view(72), view(48)]
    assert greenness(fill(bundled, photo, hole, views[0], ignore_strangers=False), hole) > 20
    assert difference(fill(bundled, photo, hole, views, ignore_strangers=False)[hole], photo[hole]) < 6


@pytest.mark.slow
def test_an_alignment_at_a_smaller_area_fills_as_well(bundled, enlarged):
    (photo, hole, view), alignment = enlarged, Alignment(300 * 300)
    filled = fill(bundled, photo, hole, view(72), alignment=alignment, ignore_strangers=False)
    assert difference(filled[hole], photo[hole]) < 6
    assert np.prod(alignment.scene(Frame(photo), [Frame(view(72))]).aligned(hole).guide.image.shape) < 310 * 310


@pytest.mark.slow
def test_a_second_hole_gets_the_views_that_saw_it(bundled):
    photo, alignment = shot(60), Alignment()
    views = [shot(4 * index, top=30 + index) for index in range(8)] + [shot(140)]
    first = bundled(photo, np.roll(HOLE, -70, 1), views, alignment=alignment)
    speck = np.pad(np.ones((10, 10), bool), ((70, 80), (205, 5)))
    second = bundled(first.images[0], speck, views, alignment=alignment)
    assert not first.context_used[0][-1] and second.context_used[0][-1] and second.coverage[0][speck].mean() > 0.7


@pytest.mark.slow
def test_a_fence_that_every_view_has_too_is_not_put_back(bundled):
    def behind_a_fence(step):
        picture, (y, x) = shot(60 + 3 * step).copy(), np.indices((160, 220))
        wires = ((x + 14 * step + y) % 70 < 4) | ((x + 14 * step - y) % 70 < 4)
        picture[wires] = 255, 0, 255
        return picture, wires

    (photo, wires), views = behind_a_fence(0), [behind_a_fence(step)[0] for step in (-2, -1, 1, 2)]
    filled = fill(bundled, photo, dilate(wires, 2), views).astype(int)
    assert (filled[..., ::2].min(2) - filled[..., 1] > 60)[wires].mean() < 0.01
    assert difference(filled[wires], shot(60)[wires]) < 10


@pytest.mark.slow
def test_an_umbrella_that_no_detector_knows_stays_out_with_its_owner(bundled, unwanted):
    view = shot(66, [150]).copy()
    view[50:60, 78:112] = 255, 0, 255
    filled = planned(bundled, shot(60, cars=[150]), HOLE, [view, shot(50)], unwanted).astype(int)
    assert (filled[..., ::2].min(2) - filled[..., 1] < 50)[HOLE].all()


@pytest.mark.slow
def test_by_default_a_blink_is_swapped_from_another_frame(bundled):
    truth, eyes = data.astronaut()[:320, 60:420], np.s_[90:114, 128:202]
    photo, hole = truth.copy(), np.zeros(truth.shape[:2], bool)
    photo[eyes], hole[eyes] = (215, 170, 145), True
    filled = fill(bundled, photo, dilate(hole, 4), data.astronaut()[5:325, 52:412])
    assert difference(filled[eyes], truth[eyes]) < 5


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, -1])
def test_of_two_views_the_one_without_a_figure_wins_with_no_detector(bundled, order):
    truth, figure = shot(60), pure(shot(60, [150]))
    views = [shot(66, [150]), shot(45)][::order]
    assert difference(fill(bundled, truth, HOLE, views, ignore_strangers=False)[figure], truth[figure]) < 8


@pytest.mark.slow
def test_a_view_that_fits_far_worse_than_another_is_not_asked(bundled, monkeypatch):
    def with_parallax(image, views, matcher):
        guide = real(image, views, matcher)
        first, second, third = (replace(view, warps=view.layers, is_same_spot=False) for view in guide.views)
        second = replace(second, warps=[replace(warp, error=warp.error + 40) for warp in second.warps])
        return replace(guide, views=[first, second, third])

    real, views = scene.build_guide, [shot(66), shot(45), shot(70)]
    monkeypatch.setattr(scene, "build_guide", with_parallax)
    assert bundled(shot(60), HOLE, views, ignore_strangers=False).context_used == [[True, False, True]]


@pytest.mark.slow
def test_the_leg_of_a_bench_is_no_stranger(bundled):
    result = bundled(shot(60), None, shot(20), extend=(30, 0, 0, 0))
    assert result.coverage[0][:, :30].min() > 0.5 and not result.context_reports[0][0].mask()[:, :30].any()


def test_from_the_same_spot_no_shift_explains_a_stranger_away():
    photo, region = np.full((60, 60, 3), 40, np.float32), np.pad(np.ones((40, 10), bool), ((10, 10), (25, 25)))
    photo[:, 24:26] = photo[:, 34:36] = 200  # Two bright posts, between which stands someone as bright.
    stranger = photo.copy()
    stranger[10:32, 26:34] = 200
    pictures = [Picture(own, np.ones_like(region), is_exact=True) for own in (photo, 0.8 * photo, stranger)]
    comparison = Comparison(pictures)
    assert comparison.are_alike(0, 1, region) and not comparison.are_alike(0, 2, region)


def test_the_ground_around_a_distant_figure_is_not_taken_for_the_figure(segmenter, monkeypatch):
    box = Detection("person", np.array([50.0, 40, 60, 70]), 0.9)
    monkeypatch.setattr(Detector, "glance", lambda *_: [box])
    (found,) = (glimpse.outline() for glimpse in segmenter.glance(shot(60), ["person"]))
    assert found.corners[1] < 30, "its box may lack the head"
    assert_allclose(found._replace(outline=found.core).corners, box.corners, atol=3)


@pytest.mark.slow
def test_a_figure_too_small_for_the_first_look_is_found_by_a_closer_one(bundled, unwanted, monkeypatch):
    def only_what_is_large(rgb, classes, glance=unwanted.segmenter.glance):
        return [own for own in glance(rgb, classes) if own.corners[3] - own.corners[1] > 22]

    monkeypatch.setattr(unwanted.segmenter, "glance", only_what_is_large)
    photo, hole = SCENE[:, 10:360], np.pad(np.ones((50, 320), bool), ((95, 105), (15, 15)))
    with_figure, with_car = SCENE.copy(), SCENE.copy()
    with_figure[112:128, 156:164], with_car[104:136, 150:170] = (0, 255, 0), (0, 0, 255)
    filled = planned(bundled, photo, hole, [with_figure[:, 16:366], with_car[:, 2:352]], unwanted)
    assert greenness(filled, pure(with_figure[:, 10:360])) < 20


@pytest.mark.slow
def test_of_many_views_the_one_that_someone_has_left_is_used(bundled):
    dark, figure = SCENE.copy(), pure(shot(60, [150]))
    dark[100:140, 150:170] = 10
    still = [shot(62 + 3 * step, [150], [220 + step], 41 + step, dark) for step in range(7)]
    clear = cv2.resize(shot(100, scene=dark), None, fx=0.8, fy=0.8)
    assert bundled(shot(60, [150], scene=dark), figure, [*still, clear]).context_used[0][-1]

"""The default models on real photos, and small checkpoints of each kind that `--segmenter` can name."""

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

from incondiff_diffusers import InputError, Segmenter
from incondiff_diffusers.base.fields import dilate
from incondiff_diffusers.detection import DEFAULT_CLASSES
from incondiff_diffusers.detection.detector import Detection, Detector
from incondiff_diffusers.detection.objects import paint

from helpers.figures import with_astronaut

transformers = pytest.importorskip("transformers")

LABELS = {"id2label": {0: "wall", 1: "Person, individual", 2: "table-merged"}}
SQUARE = {"size": {"height": 64, "width": 64}}


@pytest.mark.slow
def test_the_default_follows_a_persons_outline(segmenter):
    mask = segmenter.mask(data.astronaut(), "people")
    assert segmenter.classes == list(DEFAULT_CLASSES) and len(DEFAULT_CLASSES) == 80
    assert set(DEFAULT_CLASSES) < set(segmenter._model.detector.model.config.label2id)
    assert mask[25:60, 200:250].all() and mask[70:490, 185:255].all() and mask[300:460, 40:170].all()
    # Beside her head, but within her box, are the flag and the wall. The shuttle is outside it.
    assert not mask[145:170, 285:].any(), "the wall beside her neck"
    assert not mask[:135, :135].any() and not mask[:185, :95].any()
    assert not mask[:195, 320:].any() and not mask[:330, 380:].any()


@pytest.mark.slow
def test_a_small_figure_in_a_large_photo_is_found_and_nothing_else(segmenter):
    photo = np.array(Image.fromarray(data.rocket()).resize((2400, 800)))
    figure = np.s_[700:748, 1900:1948]
    photo[figure] = np.array(Image.fromarray(data.astronaut()).resize((48, 48)))
    mask = segmenter.mask(photo, "person")
    assert mask[712:744, 1914:1926].all() and mask.sum() < 2 * mask[figure].sum()


@pytest.mark.slow
def test_outlines_hug_a_figure(segmenter):
    photo, body = with_astronaut(cv2.resize(data.rocket(), (900, 600)), 150, 280, 320)
    mask = segmenter.mask(photo, "person")
    assert mask[body].mean() > 0.97 and (mask & ~dilate(body, 8)).sum() < 0.03 * body.sum()


@pytest.mark.slow
def test_lamps_and_towers_are_no_people(segmenter):
    assert not segmenter.mask(data.rocket(), "person").any()


@pytest.mark.slow
def test_a_point_takes_the_whole_thing_whatever_it_is(segmenter):
    wall = cv2.cvtColor(data.brick(), cv2.COLOR_GRAY2RGB)
    sign = cv2.fillPoly(np.zeros((512, 512), np.uint8), [np.array([[100, 380], [250, 120], [400, 380]])], (1,)) > 0
    wall[sign] = 230, 190, 20
    mask = paint([segmenter.at(wall, (250, 300))], wall.shape)  # It is larger than the first look around the point.
    assert mask[sign].mean() > 0.98 and mask.sum() < 1.2 * sign.sum()
    person = segmenter.at(data.astronaut(), (220, 120))  # On her face.
    assert person.label == "person" and person.covers((100, 380), (512, 512))


def resnet():
    sizes = {"embedding_size": 8, "hidden_sizes": [32] * 4, "depths": [1] * 4}
    return transformers.ResNetConfig(**sizes, out_features=[f"stage{index}" for index in (1, 2, 3, 4)])


def segformer():
    sizes = {"hidden_sizes": [8] * 4, "depths": [1] * 4, "num_attention_heads": [1] * 4, "decoder_hidden_size": 8}
    model = transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig(**sizes, **LABELS))
    return model, transformers.SegformerImageProcessorPil(**SQUARE), model.decode_head.classifier


def mask2former():
    sizes = dict.fromkeys(("feature_size", "mask_feature_size", "hidden_dim", "encoder_feedforward_dim"), 32)
    sizes |= {"dim_feedforward": 32, "encoder_layers": 1, "decoder_layers": 2, "num_queries": 8}
    config = transformers.Mask2FormerConfig(backbone_config=resnet(), **sizes, **LABELS)
    model = transformers.Mask2FormerForUniversalSegmentation(config)
    return model, transformers.Mask2FormerImageProcessorPil(**SQUARE), model.class_predictor


def detr():
    sizes = {"d_model": 128, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    config = transformers.DetrConfig(backbone_config=resnet(), num_queries=8, **sizes, **LABELS)
    model = transformers.DetrForSegmentation(config)
    return model, transformers.DetrImageProcessorPil(**SQUARE), model.detr.class_labels_classifier


def eomt(split=False):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "num_blocks": 1, "num_queries": 8}
    model = transformers.EomtForUniversalSegmentation(transformers.EomtConfig(image_size=64, **sizes, **LABELS))
    size = {"shortest_edge": 64, "longest_edge": None if split else 64}
    processor = transformers.EomtImageProcessorPil(size=size, do_split_image=split, do_pad=not split)
    return model, processor, model.class_predictor


def eomt_in_windows():
    return eomt(split=True)


def save(build, folder, answer):
    """A checkpoint whose classifier always gives the class `answer`."""
    torch.manual_seed(0)
    model, processor, classifier = build()
    with torch.no_grad():
        classifier.weight.zero_()
        classifier.bias.zero_()[answer] = 20
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("build", [segformer, mask2former, detr, eomt, eomt_in_windows])
def test_a_named_checkpoint(build, tmp_path, capfd):
    folder = save(build, tmp_path, 1)
    capfd.readouterr()
    segmenter, photo = Segmenter(folder), data.chelsea()[:90, :150]
    assert segmenter.classes == ["person", "table", "wall"]
    assert segmenter.resolve("indoor,People") == ["table", "person"]
    mask = segmenter.mask(photo, "person")
    assert mask.shape == (90, 150) and mask.all() and not segmenter.mask(photo, "wall,table").any()
    assert capfd.readouterr().err == ""


def test_where_a_model_of_instances_sees_nothing_no_class_is_masked(tmp_path):
    segmenter = Segmenter(save(mask2former, tmp_path, answer=-1))
    assert not segmenter.mask(data.chelsea()[:90, :150], segmenter.classes).any()


def test_a_processor_that_only_gives_instances(tmp_path, monkeypatch):
    segmenter, photo = Segmenter(save(mask2former, tmp_path, 1)), data.chelsea()[:90, :150]
    monkeypatch.delattr(type(segmenter._model.processor), "post_process_semantic_segmentation")
    assert segmenter.mask(photo, "person").mean() > 0.2 and not segmenter.mask(photo, "wall").any()


def test_regions_land_in_their_place_in_a_large_photo_with_what_is_carried(tmp_path, monkeypatch):
    segmenter = Segmenter(save(segformer, tmp_path, 1))
    segmenter._model.labels[2] = "bag"
    monkeypatch.setattr(segmenter._model, "_segment", lambda rgb: rgb[..., 0] // 100)
    photo = np.zeros((1500, 2100, 3), np.uint8)
    photo[300:900, 1500:1700] = 100
    photo[600:700, 1700:1780] = photo[600:700, 200:280] = 200
    mask = segmenter.mask(photo, "person")
    assert mask[296:904, 1498:1700].all() and mask[598:702, 1700:1782].all()
    mask[285:915, 1485:1715] = mask[590:710, 1700:1790] = False
    assert not mask.any()


def test_other_models_are_refused(tmp_path):
    model, processor, _ = segformer()
    model.segformer.save_pretrained(tmp_path / "trunk")
    processor.save_pretrained(tmp_path / "trunk")
    resnet().save_pretrained(tmp_path / "resnet")
    for name, cause in (("trunk", "no weights for decode_head"), ("resnet", "does not segment"), ("absent", "absent")):
        with pytest.raises(InputError, match=cause):
            Segmenter(tmp_path / name)


@pytest.mark.slow
def test_a_second_box_around_a_figure_counts_only_if_its_outline_is_good(segmenter, monkeypatch):
    photo, _ = with_astronaut(cv2.resize(data.rocket(), (900, 600)), 150, 280, 320)
    boxes = [160, 290, 380, 600], [170, 200, 440, 590], [600, 200, 700, 500]
    monkeypatch.setattr(Detector, "__call__", lambda *_: [Detection("person", np.array(box), 0.99) for box in boxes])
    assert [own.sure for own in segmenter.find(photo, "person")] == [True, True, True]
    monkeypatch.setattr("incondiff_diffusers.detection.outliner._LEAST_SCORE", 1)
    assert [own.sure for own in segmenter.find(photo, "person")] == [True, False, True]

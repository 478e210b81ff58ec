from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import transformers

from incondiff_diffusers import InputError
from incondiff_diffusers.geometry.learned import TransformersMatcher


def test_a_transformers_model_gives_matches_in_each_pictures_own_pixels(tmp_path, pair, tiny_pipe):
    torch.manual_seed(0)
    detector = transformers.SuperPointConfig(
        encoder_hidden_sizes=[8, 8, 16, 16],
        decoder_hidden_size=32,
        descriptor_decoder_dim=32,
        max_keypoints=60,
        initializer_range=0.15,
    )
    config = transformers.SuperGlueConfig(
        keypoint_detector_config=detector,
        hidden_size=32,
        keypoint_encoder_sizes=[8],
        gnn_layers_types=["self", "cross"],
        num_attention_heads=2,
        initializer_range=0.15,
    )
    transformers.SuperGlueForKeypointMatching(config).save_pretrained(tmp_path)
    transformers.SuperGlueImageProcessorPil(size={"height": 120, "width": 160}).save_pretrained(tmp_path)
    matcher = TransformersMatcher.from_pretrained(tmp_path, threshold=0.0)

    photo, hole, context = pair
    p, q = matcher(photo, photo.repeat(2, 0).repeat(2, 1))  # Even untrained, it matches a picture to itself.
    assert len(p) > 5
    assert np.median(np.abs(q - 2 * p)) < 2
    assert tiny_pipe(photo, hole, context, matcher=matcher).context_used == [[True]]


def test_another_kind_of_model_is_refused(tmp_path):
    transformers.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="not a keypoint-matching model"):
        TransformersMatcher.from_pretrained(tmp_path)


def test_efficientloftr_is_paired_by_its_matches():
    """Each cell matches the one opposite, so the two lists run in opposite orders."""
    config = transformers.EfficientLoFTRConfig(coarse_matching_border_removal=0)
    with torch.device("meta"):
        real = transformers.EfficientLoFTRForKeypointMatching(config)
    scores = torch.eye(12).flip(0) * torch.linspace(0.5, 1, 12)
    scores[[0, 5]] = 0
    matches, sureness = real._get_matches_from_scores(scores.view(1, 3, 4, 3, 4))
    keypoints = torch.stack([matches % 4 / 4, matches // 4 / 3], -1)
    model = Mock(device="cpu", dtype=torch.float32)
    model.return_value = SimpleNamespace(matches=matches, matching_scores=sureness, keypoints=keypoints)
    picture = np.zeros((30, 40, 3), np.uint8)
    p, q = TransformersMatcher(model, transformers.EfficientLoFTRImageProcessorPil())(picture, picture)
    assert len(p) >= 4
    np.testing.assert_allclose(p + q, np.broadcast_to([30, 20], p.shape), atol=1e-4)

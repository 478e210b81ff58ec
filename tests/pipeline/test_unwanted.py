"""What `remove_objects` hands to the call: a given mask, and the things that must not come back from a view."""

import numpy as np
import pytest

from incondiff_diffusers import remove_objects
from incondiff_diffusers.geometry import build_guide
from incondiff_diffusers.images import Photo
from incondiff_diffusers.scene import scene

from helpers.figures import SCENE, keyed_segmenter, pure, shot
from helpers.pipelines import seeded

PANORAMA = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:GPano="http://ns.google.com/photos/1.0/panorama/" GPano:ProjectionType="cylindrical"/>
</rdf:RDF></x:xmpmeta>"""


@pytest.mark.slow
@pytest.mark.parametrize("left", [2, 150], ids=["at the seam", "far from it"])
def test_a_thing_that_was_pointed_at_does_not_come_back_into_a_panorama(bundled, left):
    world, figure = SCENE.copy(), np.s_[100:140, left : left + 20]
    world[figure] = shot(60, [150])[60:100, 90:110]
    photo, view = Photo(world, info={"xmp": PANORAMA}), np.roll(world, 9, 1)
    options = {"segmenter": keyed_segmenter(), "ignore_strangers": False, "generator": seeded()}
    result = remove_objects(bundled, photo, None, view, at=[(left + 10, 120)], **options)
    assert result.context_used == [[True]]
    assert pure(np.asarray(result.images[0]).astype(int) - 20)[figure].mean() < 0.05
    assert result.context_masks[0][pure(view)].mean() > 0.95


def test_with_a_given_mask_the_views_are_aligned_once(tiny_pipe, pair, monkeypatch):
    guides = []
    monkeypatch.setattr(scene, "build_guide", lambda *given: guides.append(1) or build_guide(*given))
    photo, hole, view = pair
    result = remove_objects(tiny_pipe, photo, "moving", view, mask_image=hole)
    assert len(guides) == 1 and np.array_equal(result.mask, hole)

"""The step that a GPU replays, run on the CPU."""

from unittest.mock import MagicMock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from incondiff_diffusers import InConDiffScheduler, InConDiffTransformer2DModel
from incondiff_diffusers.model.conditions import build_conditions
from incondiff_diffusers.pipeline.acceleration import GraphedWindowState, StaticWindowState, freeze
from incondiff_diffusers.pipeline.pipeline_incondiff_inpaint import denoise_window, denoising_step
from incondiff_diffusers.pipeline.sampling import WindowState

UNGUIDED = {"guide_width": 0, "patch_size": 8}
SETTINGS = {
    "paper": (UNGUIDED, {"prediction_type": "epsilon", "clip_sample": True}, {}),
    "deterministic": (UNGUIDED, {"prediction_type": "v_prediction"}, {"eta": 0.0, "context_guidance_scale": 2.0}),
    "learned variance": (
        UNGUIDED | {"learn_variance": True},
        {"prediction_type": "sample", "variance_type": "learned_range"},
        {"eta": 0.7},
    ),
    "convolutional": ({"guide_kind": "convolution"}, {"prediction_type": "sample", "eta": 0.0}, {}),
}
each_setting = pytest.mark.parametrize("name", SETTINGS)


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def start(kind, name, device="cpu", **more):
    """Seven steps with jumps, which are 13 network calls."""
    (shape, schedule, options), _ = SETTINGS[name], torch.manual_seed(0)
    model = InConDiffTransformer2DModel.from_preset("tiny", **shape).eval().to(device)
    scheduler = InConDiffScheduler(**schedule)
    scheduler.set_timesteps(7, jump_length=3, jump_n_sample=2)
    image, view, layers = (torch.randint(256, (1, *size, 32, 64)).to(device) for size in ((3,), (3,), (3, 8)))
    hole = torch.zeros(1, 1, 32, 64, device=device)
    hole[..., 9:20, 20:40] = 1
    conditions = build_conditions(image, hole, [view], layers if model.is_guided else None, model.config.patch_size)
    model = model if kind is WindowState else freeze(model, torch.float32)
    return kind(model, scheduler, conditions, torch.Generator().manual_seed(1), **options, **more)


@each_setting
def test_it_equals_the_ordinary_loop(name):
    ordinary, static = start(WindowState, name), start(StaticWindowState, name)
    torch.testing.assert_close(denoise_window(static), denoise_window(ordinary), atol=2e-3, rtol=0)
    torch.testing.assert_close(static.output.layer_weights, ordinary.output.layer_weights, atol=1e-4, rtol=0)
    assert static.index == 13 and torch.equal(static.generator.get_state(), ordinary.generator.get_state())


class Recording(TorchDispatchMode):
    """Like a CUDA graph, it repeats the same operations on the same memory, and no Python between them."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        self.operations.append((operation, arguments, options or {}, result))
        return result

    def replay(self):
        fresh = {}
        for operation, arguments, options, recorded in self.operations:
            arguments, options = tree_map_only(torch.Tensor, lambda x: fresh.get(id(x), x), (arguments, options))
            fresh.update(
                zip(map(id, tree_leaves(recorded)), tree_leaves(operation(*arguments, **options)), strict=True)
            )


@each_setting
def test_one_recorded_step_replays_the_whole_loop(name):
    replayed = start(StaticWindowState, name)
    denoising_step(replayed)
    with Recording() as recording:
        replayed._launch = lambda: recording.operations.clear() or replayed.advance()
        denoising_step(replayed)
    replayed._launch = recording.replay
    assert torch.equal(denoise_window(replayed), denoise_window(start(StaticWindowState, name)))


@each_setting
def test_a_step_neither_reads_from_the_device_nor_sends_to_it(name):
    window = start(StaticWindowState, name, "meta")  # Reading a value of a meta tensor raises.
    window.advance()
    with Recording() as recording:
        window.advance()
    tensors = [leaf for leaf in tree_leaves(recording.operations) if isinstance(leaf, torch.Tensor)]
    assert len(tensors) > 100 and all(tensor.is_meta for tensor in tensors)


def test_the_blocks_compile_without_a_break_and_only_in_the_first_step():
    torch.compiler.reset()
    window, graphs = start(StaticWindowState, "paper", autocast=True), []
    window.transformer.compile_repeated_blocks(
        fullgraph=True, dynamic=False, backend=lambda graph, inputs: graphs.append(graph) or graph.forward
    )
    assert torch.equal(denoise_window(window), denoise_window(start(StaticWindowState, "paper", autocast=True)))
    assert len(graphs) == 2, "an encoder block and a decoder block"


def test_the_whole_step_is_one_graph():
    torch.compiler.reset()
    window, graphs = start(StaticWindowState, "learned variance"), []
    denoising_step(window)
    window._launch = torch.compile(
        window.advance, fullgraph=True, backend=lambda graph, inputs: graphs.append(graph) or graph.forward
    )
    assert torch.equal(denoise_window(window), denoise_window(start(StaticWindowState, "learned variance")))
    assert len(graphs) == 1


def test_the_graph_is_recorded_once_after_two_steps_and_replayed_for_the_rest(monkeypatch):
    for name in ("device", "Stream", "stream", "current_stream", "graph", "CUDAGraph"):
        monkeypatch.setattr(torch.cuda, name, MagicMock())
    window = start(GraphedWindowState, "paper")
    window.advance = MagicMock(wraps=window.advance)
    denoise_window(window)
    assert (window.advance.call_count, torch.cuda.graph.call_count) == (3, 1)
    assert window._graph.replay.call_count == 13 - 2

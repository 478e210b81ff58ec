import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from skimage import data

from incondiff_diffusers.base.rectangles import rectangles
from incondiff_diffusers.cli import main
from incondiff_diffusers.evaluation import lpips, methods
from incondiff_diffusers.evaluation.cases import load, open_cases
from incondiff_diffusers.evaluation.metrics import Scorer

CASE = {"image": "a.png", "mask": "mask.png", "contexts": ["b.png"], "tier": "near"}


@pytest.fixture
def cases(pair, tmp_path):
    for name, picture in zip(("a.png", "mask.png", "b.png"), pair, strict=True):
        Image.fromarray(picture).save(tmp_path / name)
    (tmp_path / "cases.json").write_text(json.dumps([CASE]))
    return tmp_path


@pytest.fixture
def checkpoint(tiny_pipe, tmp_path):
    tiny_pipe.save_pretrained(tmp_path / "tiny")
    return tmp_path / "tiny"


@pytest.fixture
def calls(monkeypatch):
    """Replaces the guide with a method that returns black, and records what it is given."""
    seen = []

    def fill(self, image, hole, views, seed):
        seen.append((image, hole, views))
        return np.zeros_like(image)

    monkeypatch.setattr(methods.GuideAlone, "fill", fill)
    return seen


def evaluate(source, output, *flags):
    assert main(["evaluate", str(source), "-o", str(output), "--no-lpips", *map(str, flags)]) == 0
    return json.loads((output / "scores.json").read_text())


@pytest.mark.parametrize("ratio", [0.1, 0.3, 0.4, 0.5, 0.6, 0.7, 0.9])
@pytest.mark.parametrize("count", [4, 10])
def test_random_masks_cover_the_ratio_on_average(ratio, count):
    rng = np.random.default_rng(0)
    shares = [rectangles(rng, (192, 256), ratio, count).mean() for _ in range(300)]
    assert np.mean(shares) == pytest.approx(ratio, abs=0.012)


@pytest.mark.slow
def test_scores_agree_with_the_reference_scorer():
    """The figures are an independent scorer's: plain VGG-16 convolutions with the heads of the `lpips` package."""
    left, right, _ = data.stereo_motorcycle()
    truth, hole = left[150:247, 300:431], np.zeros((97, 131), bool)
    hole[20:70, 40:100] = True
    result = np.where(hole[..., None], right[150:247, 280:411], truth)
    network = lpips.Lpips()
    scores = Scorer(network)(result, truth, hole)
    assert scores["psnr"] == pytest.approx(17.04851, abs=1e-3)
    assert scores["hole_psnr"] == pytest.approx(10.77930, abs=1e-3)
    assert scores["ssim"] == pytest.approx(0.73424, abs=1e-4)
    assert scores["lpips"] == pytest.approx(0.18637, abs=1e-4)
    assert scores["hole_lpips"] > 2 * scores["lpips"]
    assert Scorer(network)(result, truth, np.ones_like(hole))["hole_lpips"] == pytest.approx(scores["lpips"], abs=1e-6)
    signals = (torch.tensor(picture).permute(2, 0, 1)[None] / 127.5 - 1 for picture in (result, truth))
    assert float(network(*signals)) == pytest.approx(scores["lpips"], abs=1e-5)


def test_a_sweep_runs_vgg_on_the_truth_once(cases, calls, monkeypatch):
    torch.manual_seed(0)
    weights = {f"lin{stage}.model.1.weight": torch.rand(1, 4, 1, 1) for stage in range(5)}
    for index in (index for stage in lpips._STAGES for index in stage):
        weights[f"features.{index}.weight"] = torch.randn(4, 4 if index else 3, 3, 3)
        weights[f"features.{index}.bias"] = torch.zeros(4)
    save_file(weights, cases / "vgg.safetensors")
    network, passes = lpips.Lpips(cases / "vgg.safetensors"), []
    network.stages[0].register_forward_hook(lambda *_: passes.append(1))
    monkeypatch.setattr(lpips, "Lpips", lambda: network)
    assert main(["evaluate", str(cases), "--method", "guide", "--mask-ratio", "0.3", "0.5", "0.7"]) == 0
    assert len(passes) == 1 + 3


def test_a_method_sees_no_hidden_pixel_and_only_its_fill_counts(cases, pair, calls):
    truth, hole, context = pair
    scores = evaluate(cases, cases / "out", "--method", "guide")["results"][0]["scores"]
    ((image, mask, views),) = calls
    assert (image[hole] == (255, 0, 255)).all() and (image[~hole] == truth[~hole]).all()
    assert (mask == hole).all() and np.array_equal(views, [context])
    expected = 10 * np.log10(255**2 / np.mean(truth[hole].astype(float) ** 2))
    assert scores["hole_psnr"] == pytest.approx(expected)
    assert scores["psnr"] == pytest.approx(expected - 10 * np.log10(hole.mean()))
    assert scores["hole_ssim"] < 0.05 < 0.9 < scores["ssim"]


@pytest.mark.parametrize("resolution", [50, 173])
def test_resizing_leaks_no_hidden_pixel(cases, pair, resolution):
    before = load(open_cases(cases)[0], [None], 1, None, resolution, 0)
    Image.fromarray(np.where(pair[1][..., None], 255 - pair[0], pair[0])).save(cases / "a.png")
    after = load(open_cases(cases)[0], [None], 1, None, resolution, 0)
    assert before.truth.shape == before.views[0].shape == (resolution, resolution, 3)
    assert (before.truth == after.truth)[~before.holes[None]].all()


@pytest.mark.slow
def test_the_model_is_scored_as_it_is_called(cases, pair, tiny_pipe, checkpoint):
    truth, hole, context = pair
    result = np.array(tiny_pipe(truth, hole, context, generator=torch.manual_seed(0)).images[0])
    scores = evaluate(cases, cases / "out", "--checkpoint", checkpoint)["results"][0]["scores"]
    error = np.mean((result[hole].astype(float) - truth[hole]) ** 2)
    assert scores["hole_psnr"] == pytest.approx(10 * np.log10(255**2 / error))


def test_the_guide_gains_from_a_context(cases):
    alone, helped = evaluate(cases, cases / "out", "--method", "guide", "--contexts", 0, 1)["summary"]
    assert helped["hole_psnr"] > alone["hole_psnr"] + 2


@pytest.mark.slow
def test_steps_and_jumps_are_swept(cases, checkpoint, calls, monkeypatch, capsys):
    from incondiff_diffusers import InConDiffScheduler

    step, steps = InConDiffScheduler.step, []
    monkeypatch.setattr(InConDiffScheduler, "step", lambda *a, **k: steps.append(1) or step(*a, **k))
    flags = "--method", "model", "guide", "--checkpoint", checkpoint, "--steps", 2, 3, "--jumps", 1, 2, "--contexts", 0
    rows = evaluate(cases, cases / "out", *flags, "--jump-length", 1)["summary"]
    assert [(row.get("steps"), row.get("jumps")) for row in rows] == [(2, 1), (2, 2), (3, 1), (3, 2), (None, None)]
    assert len(steps) == 2 + 3 + 3 + 5
    table = (cases / "out/scores.md").read_text()
    assert table == capsys.readouterr().out and len(table.splitlines()) == 7
    assert f"| {rows[3]['hole_psnr']:.2f} " in table.splitlines()[5]
    assert Image.open(cases / "out/sheet.png").width == 260 * (2 + 5 + 1)


@pytest.mark.slow
def test_training_data_gets_repeatable_masks(scenes_dir, tmp_path, calls):
    flags = "--method", "guide", "--mask-ratio", 0.3, 0.7
    report = evaluate(scenes_dir, tmp_path / "all", *flags)
    assert [row["hole_share"] for row in report["summary"]] == pytest.approx([0.3, 0.7], abs=0.06)
    some = evaluate(scenes_dir, tmp_path / "some", *flags, "--every", 4)["results"]
    expected = [result["scores"]["psnr"] for result in report["results"] if result["case"] % 4 == 0]
    assert [result["scores"]["psnr"] for result in some] == expected


def test_held_out_scenes_are_those_that_training_sets_aside(scenes_dir):
    from incondiff_diffusers.mining.opening import open_collection

    held = open_collection(scenes_dir).split(0.3)[1].scenes
    assert {case.scene for case in open_cases(scenes_dir, 0.3)} == set(held) and len(held) == 1


def test_a_shuffled_context_shows_another_scene(scenes_dir, tmp_path, calls):
    evaluate(scenes_dir, tmp_path, "--method", "guide", "--contexts", 2, "shuffled", "--every", 100)
    own = [np.array(Image.open(path)) for path in (scenes_dir / "scene0").iterdir()]
    assert [[any(np.array_equal(view, o) for o in own) for view in call[2]] for call in calls] == [[True] * 2, [False]]


def test_unreadable_training_data_is_skipped_and_counted(cases, calls, tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for scene in ("good", "bad"):
        (root / scene).mkdir()
        for name in ("a.png", "b.png"):
            (root / scene / name).write_bytes((cases / name).read_bytes()[: None if scene == "good" else 200])
    report = evaluate(root, cases / "out", "--method", "guide")
    assert len(report["skipped"]) == len(report["results"]) == 2


def test_labels_group_the_table_and_stay_text(cases, calls):
    listing = json.dumps([CASE, CASE | {"tier": "<b>a|b</b>"}, CASE])
    (cases / "cases.json").write_text(listing, encoding="utf-8-sig")
    rows = evaluate(cases, cases / "out", "--method", "guide", "--group-by", "tier")["summary"]
    assert [row["cases"] for row in rows] == [3, 2, 1]
    assert r"tier: \<b\>a\|b\</b\>" in (cases / "out/scores.md").read_text()


def test_an_interrupted_run_keeps_its_scores(cases, monkeypatch):
    (cases / "cases.json").write_text(json.dumps([CASE, CASE]))
    done = []

    def fill(self, image, *_):
        if done:
            raise KeyboardInterrupt
        done.append(1)
        return image

    monkeypatch.setattr(methods.GuideAlone, "fill", fill)
    assert main(["evaluate", str(cases), "-o", str(cases / "out"), "--method", "guide", "--no-lpips"]) == 130
    report = json.loads((cases / "out/scores.json").read_text())
    assert not report["complete"] and len(report["results"]) == 1


def test_results_are_replaced_only_with_force(cases, calls, capsys):
    (cases / "scores.md").write_text("mine")
    assert main(["evaluate", str(cases), "-o", str(cases)]) == 1
    assert "--force" in capsys.readouterr().err and (cases / "scores.md").read_text() == "mine"
    assert evaluate(cases, cases, "--method", "guide", "--force")["complete"]


@pytest.mark.parametrize(
    ("listing", "flags", "message"),
    [
        ("[{", [], "not valid JSON"),
        ([], [], "holds no cases"),
        (CASE, [], "must hold a list"),
        ([{"image": "a.png", "context": "b.png"}], [], 'needs "image" and "contexts"'),
        ([{"image": "a.png", "contexts": [], "Mask": "mask.png"}], [], 'name its mask "mask"'),
        ([CASE, CASE | {"contexts": ["gone.png"]}], [], "gone.png' does not exist"),
        ([CASE | {"contexts": ["a.png"]}], [], "give the hole away"),
        ([CASE | {"mask": "black.png"}], [], "marks nothing"),
        ([CASE], ["--contexts", "shuffled"], "needs two scenes"),
        ([CASE], ["--group-by", "teir"], "no case has that label"),
        ([CASE], ["--method", "gude"], "is not model, guide"),
        ([CASE], ["--steps", "2"], "applies to none"),
        ([CASE], ["--method", "model", "--steps", "2", "1001"], "1000 noise levels"),
        ([CASE], ["--checkpoint", "mine"], "would go unused"),
    ],
)
def test_bad_input_is_refused_before_any_work(cases, calls, capsys, listing, flags, message):
    Image.new("L", (160, 120)).save(cases / "black.png")
    (cases / "cases.json").write_text(listing if isinstance(listing, str) else json.dumps(listing))
    assert main(["evaluate", str(cases), "-o", str(cases / "out"), "--no-lpips", "--method", "guide", *flags]) == 1
    assert message in capsys.readouterr().err and not calls and not (cases / "out").exists()


@pytest.mark.slow
def test_help_does_not_import_torch():
    code = "import sys, incondiff_diffusers.cli.evaluate; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def small_unet(kind, **config):
    return kind(block_out_channels=(8, 8), norm_num_groups=4, layers_per_block=1, **config)


@pytest.mark.slow
@pytest.mark.parametrize("channels", [9, 4], ids=["inpainting", "text-to-image"])
def test_stable_diffusion_is_scored_on_the_same_cases(cases, pair, channels):
    import diffusers
    from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

    torch.manual_seed(0)
    blocks = {"down_block_types": ("DownBlock2D",) * 2, "up_block_types": ("UpBlock2D",) * 2}
    codec = {"down_block_types": ("DownEncoderBlock2D",) * 2, "up_block_types": ("UpDecoderBlock2D",) * 2}
    text = CLIPTextConfig(vocab_size=2, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1)
    kind = diffusers.StableDiffusionInpaintPipeline if channels == 9 else diffusers.StableDiffusionPipeline
    kind(
        vae=small_unet(diffusers.AutoencoderKL, **codec),
        text_encoder=CLIPTextModel(text),
        tokenizer=CLIPTokenizer({"<|startoftext|>": 0, "<|endoftext|>": 1}, [], model_max_length=8),
        unet=small_unet(
            diffusers.UNet2DConditionModel, sample_size=16, in_channels=channels, cross_attention_dim=8, **blocks
        ),
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    ).save_pretrained(cases / "sd")
    flags = "--method", cases / "sd", "guide", "--steps", 2, 3
    two, three, guide = evaluate(cases, cases / "out", *flags)["summary"]
    assert two["hole_share"] == guide["hole_share"] and "contexts" not in two
    assert 3 < two["hole_psnr"] < guide["hole_psnr"] and two["hole_psnr"] != three["hole_psnr"]
    assert two["psnr"] == pytest.approx(two["hole_psnr"] - 10 * np.log10(pair[1].mean()))


@pytest.mark.filterwarnings("ignore:The preprocess method is deprecated")  # RePaint calls it itself.
def test_repaint_fills_the_hole_and_keeps_its_place(pair, tmp_path):
    import diffusers

    torch.manual_seed(0)
    blocks = {"down_block_types": ("DownBlock2D",) * 2, "up_block_types": ("UpBlock2D",) * 2}
    unet = small_unet(diffusers.UNet2DModel, sample_size=64, add_attention=False, **blocks)
    diffusers.RePaintPipeline(unet, diffusers.RePaintScheduler()).save_pretrained(tmp_path)
    truth, hole, _ = pair
    result = methods.OtherPipeline(str(tmp_path)).fill(truth, hole, [], 0, steps=2, jumps=1, jump_length=1)
    error = np.abs(result.astype(float) - truth).mean(2)
    assert np.median(error[~hole]) < 8 and error[hole].mean() > 25


def test_our_checkpoint_is_not_taken_for_another_pipeline(cases, checkpoint, capsys):
    assert main(["evaluate", str(cases), "--method", str(checkpoint)]) == 1
    assert "--checkpoint" in capsys.readouterr().err


def test_a_manifest_gives_each_photo_its_listed_partner(scenes_dir, tmp_path):
    first, last = (scenes_dir / "scene0" / name for name in ("0.png", "2.png"))
    (tmp_path / "pairs.csv").write_text(f"scene,image,context\nroom,{first},{last}\n")
    forth, back = open_cases(tmp_path / "pairs.csv")
    assert (forth.name, back.name) == ("room/0.png", "room/2.png")
    assert np.array_equal([view() for view in forth.contexts], [np.array(Image.open(last))])

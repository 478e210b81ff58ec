import io
import itertools
import pickle

import datasets
import numpy as np
import pytest
import torch
from PIL import Image

from incondiff_diffusers.base import InputError
from incondiff_diffusers.data.examples import Examples
from incondiff_diffusers.mining.opening import open_collection
from incondiff_diffusers.sources.collection import Collection, Photos

CLEAN = "scene,image,context,score\nk,k/1.png,k/2.png,0.5\nk,k/2.png,k/é 3.png,0.1\nm,m/1.png,m/2.png,0.2\n"
PAIRS = {"k": {(1, 2), (2, 3)}, "m": {(11, 12)}}


def png(level):
    """A photo that says which it is."""
    Image.new("RGB", (24, 20), (level,) * 3).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def put(root, levels):
    for name, level in levels.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(png(level))


def listed(collection):
    return {
        name: {tuple(int(scene[int(index)][0, 0, 0]) for index in pair) for pair in scene.pairs}
        for name, scene in collection.scenes.items()
    }


def drawn(examples):
    return [(int(example.planes[0, 0, 0]), int(example.reference[0, 0, 0])) for example in examples]


def plain(collection):
    return Examples(collection, 16, 16, guide_kind=None, augmented=False)


@pytest.fixture
def root(tmp_path):
    put(tmp_path, {"k/1.png": 1, "k/2.png": 2, "k/é 3.png": 3, "m/1.png": 11, "m/2.png": 12})
    return tmp_path


def test_folders(tmp_path):
    levels = {"a/10.png": 10, "a/2.PNG": 2, "a/._2.png": 0, "a/masks/1.png": 0, "a/masks/2.png": 0, "alone/1.png": 5}
    put(tmp_path / "data", levels | {"textures/1.png": 6, "textures/2.png": 7})
    put(tmp_path, {"elsewhere/1.png": 20, "elsewhere/2.png": 21})
    (tmp_path / "data/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/a/loop").symlink_to(tmp_path / "data")
    collection = open_collection(tmp_path / "data")
    assert {name: [p[0, 0, 0] for p in scene] for name, scene in collection.scenes.items()} == {
        "a": [2, 10],
        "b": [20, 21],
    }
    assert [photo[0, 0, 0] for photo in collection.singles] == [5, 6, 7]
    assert str(collection) == "2 scenes of 4 photos, 3 single photos"


def test_the_split_is_fixed_by_the_names():
    collection = Collection({name: Photos([]) for name in "abcde"}, Photos([]))
    assert [sorted(part.scenes) for part in collection.split(0.3)] == [["a", "d", "e"], ["b", "c"]]
    assert [len(part.scenes) for share in (0, 1) for part in collection.split(share)] == [5, 0, 1, 4]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("0.", "0,"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("é", "e\N{COMBINING ACUTE ACCENT}"),
        "My pairs,,,\n,,,\n" + CLEAN.replace("\nm", "\n,,,\n\nm") + ",,,\n",
        CLEAN.replace("scene,image,context", "Scene, Image ,CONTEXT").replace(",k/", ", k/"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("scene,", "").replace("\nk,", "\n").replace("\nm,", "\n"),
        "".join("," + ",".join(f'"{cell}"' for cell in line.split(",")[::-1]) + "\n" for line in CLEAN.splitlines()),
    ],
)
def test_a_manifest_from_a_spreadsheet_reads_like_a_clean_one(root, text):
    (root / "pairs.csv").write_bytes(text.encode())
    assert listed(open_collection(root)) == PAIRS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("cp1252"), "CSV UTF-8"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        (b"", "no header line with the columns image and context"),
        (b"image,context\n", "no usable pairs"),
        (b"image,context\nx.png,y.png", "x.png, listed in"),
        (b"image,context\nk/1.png,\n", "line 2: 'context' is empty"),
        (b"image,context\nk/1,5.png,k/2.png\n", "line 2 has more cells"),
        (b"image,context,image\n", "two columns named 'image'"),
    ],
)
def test_a_bad_manifest_names_the_cause(root, content, cause):
    (root / "list.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        open_collection(root / "list.csv")


def test_croco_pairs_and_missing_photos(root):
    (root / "pairs.txt").write_text("k/1.png k/2.png\nm/1.png m/2.png\nm/1.png m/gone.png\nm/2.png m/gone.png")
    collection = open_collection(root)
    assert listed(collection) == {"k": {(1, 2)}, "m": {(11, 12)}}
    assert str(collection) == "2 scenes of 4 photos, 2 pairs, 1 skipped file"
    (root / "pairs.txt").write_text("k/1.png k/2.png\nk/2.png k/e 3.png")
    with pytest.raises(InputError, match="line 2: expected two paths"):
        open_collection(root)


def test_scenes_that_share_a_photo_are_not_split(root):
    (root / "pairs.csv").write_text(CLEAN + "m,m/1.png,k/1.png,0\n", "utf-8")
    assert list(open_collection(root).scenes) == ["k"]


def test_only_listed_pairs_are_drawn_either_way_round(root):
    (root / "pairs.csv").write_text(CLEAN, "utf-8")
    collection = open_collection(root)
    examples = plain(collection)
    assert set(drawn(examples[i] for i in range(60))) == {(1, 2), (2, 1), (2, 3), (3, 2), (11, 12), (12, 11)}
    assert [collection.scenes["k"].partners(index) for index in range(3)] == [[1], [0, 2], [1]]
    draws = (collection.scenes["k"].draw(np.random.default_rng(seed), 3) for seed in range(20))
    found = {(photo[0, 0, 0], *sorted(view[0, 0, 0] for view in views)) for photo, views in draws}
    assert found == {(1, 2), (2, 1, 3), (3, 2)}


@pytest.mark.slow
def test_unreadable_photos_are_skipped_and_counted_across_workers(root):
    for name in ("k/2.png", "m/1.png"):
        (root / name).write_bytes(png(0)[:50])
    examples = plain(open_collection(root))
    loader = torch.utils.data.DataLoader(examples, None, sampler=range(20), num_workers=2)
    assert set(drawn(loader)) == {(1, 3), (3, 1)}
    assert examples.skipped == 2
    with pytest.raises(InputError, match=r"could not be read.*1\.png"):
        plain(open_collection(root / "m"))[0]


def test_empty_data_says_what_was_expected(tmp_path):
    with pytest.raises(InputError, match="Expected a folder of photos for each scene"):
        open_collection(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        open_collection(tmp_path / "typo")
    with pytest.raises(InputError, match="either"):
        open_collection()
    put(tmp_path, {"1.png": 1})
    with pytest.raises(InputError, match="Real pairs are needed"):
        Examples(open_collection(tmp_path), 16, 16, guide_kind=None)


@pytest.mark.slow
def test_mix_and_repeatability(scenes_dir):
    collection = open_collection(scenes_dir)
    assert Examples(collection, 32, 32, guide_kind=None).mix == {"real": 1}
    assert not Examples(collection, 32, 32, guide_kind=None, mix={"alone": 1})[0].has_reference
    assert Examples(Collection({}, Photos([])), 32, 32, guide_kind=None, mix={"rendered": 1})[0].has_reference
    with pytest.raises(InputError, match="real, rendered, warped, alone"):
        Examples(collection, 32, 32, guide_kind=None, mix={"renderd": 1})
    examples = Examples(collection, 48, 32, guide_kind="attention", seed=1)
    forwards, copy = [examples[index].planes for index in range(5)], pickle.loads(pickle.dumps(examples))
    assert all(torch.equal(copy[index].planes, forwards[index]) for index in reversed(range(5)))
    assert not torch.equal(Examples(collection, 48, 32, guide_kind="attention", seed=2)[0].planes[:3], forwards[0][:3])


def open_rows(tmp_path, streaming=False, files=1, **columns):
    for name in set(columns) - {"scene", "text"}:
        columns[name] = [{"bytes": png(level) if level else b"damaged", "path": None} for level in columns[name]]
    features = {name: datasets.Value("string") if name in ("scene", "text") else datasets.Image() for name in columns}
    rows = datasets.Dataset.from_dict(columns, datasets.Features(features))
    for file in range(files):
        rows.shard(files, file).to_parquet(tmp_path / "rows" / f"train-{file}.parquet")
    return open_collection(dataset_name=str(tmp_path / "rows"), streaming=streaming, cache_dir=tmp_path / "cache")


ROWS = {"image": [1, 3, 5, 7, 9], "context_image": [2, 4, 6, 8, 0], "scene": list("aacda")}


@pytest.mark.parametrize("streaming", [False, True])
def test_datasets_split_by_scene_and_skip_damage(tmp_path, streaming):
    training, validation = open_rows(tmp_path, streaming, **ROWS).split(0.1)
    assert listed(validation) == {"c": {(5, 6)}}
    examples = plain(training)
    assert {tuple(sorted(pair)) for pair in drawn(examples[i] for i in range(30))} == {(1, 2), (3, 4), (7, 8)}
    assert examples.skipped == 1
    assert Examples(pickle.loads(pickle.dumps(training)), 32, 16, guide_kind="attention", mix={"warped": 1})[
        0
    ].planes.any()


@pytest.mark.slow
@pytest.mark.parametrize("files", [1, 2])
def test_workers_read_different_rows_of_a_stream(tmp_path, files):
    collection = open_rows(tmp_path, True, files, image=range(1, 9), context_image=range(11, 19))
    training, validation = collection.split(0.5)
    loader = torch.utils.data.DataLoader(plain(training), None, sampler=range(16), num_workers=2)
    assert sorted(map(min, drawn(loader))) == sorted(itertools.chain(range(1, 9), range(1, 9)))
    assert not validation.scenes


def test_datasets_of_frames_and_of_other_things(tmp_path):
    assert str(open_rows(tmp_path / "a", image=[1, 2, 3], scene=list("aab"))) == "1 scene of 2 photos, 1 single photo"
    with pytest.raises(InputError, match=r"has the columns text\. Expected 'image'"):
        open_rows(tmp_path / "b", text=["hello"])

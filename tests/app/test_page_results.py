"""Files in and results out, in the browser."""

import filecmp
import re
from zipfile import ZipFile

import cv2
import numpy as np
import pytest
from app.driver import (
    CAR,
    FRIEND,
    LARGE,
    PHOTO,
    STRANGER,
    VIEW,
    changed,
    choose,
    cover,
    download,
    drop,
    marks,
    on_desktop,
    paint,
    remove,
    start,
    until,
)
from numpy.testing import assert_array_equal
from PIL import Image
from PIL.ExifTags import IFD, Base
from playwright.sync_api import expect
from psd_tools import PSDImage
from psd_tools.constants import Resource

from incondiff_diffusers.cli import main
from incondiff_diffusers.images import read_photo
from incondiff_diffusers.images.exif import load_exif

from helpers.figures import pure, shot

pytestmark = pytest.mark.slow


def test_another_seed_and_a_failed_run(page, files, app):
    start(page, files, views=())
    paint(page, (90, 70), (110, 90))
    remove(page)
    expect(page.locator("#notes")).to_contain_text("100% of the fill is invented")
    where, first = changed(page, PHOTO)
    remove(page, "#again")
    other, second = changed(page, first)
    assert other.any() and not other[cv2.dilate(where.view(np.uint8), None) == 0].any()
    app.engine.pipe = None
    page.click("#again")
    expect(page.locator("#failure")).to_contain_text("Something went wrong")
    expect(page.locator("#progress")).to_contain_text("Failed")
    assert_array_equal(changed(page, first)[1], second)


@on_desktop
def test_a_large_photo_at_100_per_cent_equals_the_command(page, files, tmp_path):
    photo, views = files / LARGE, ["view.png", "<img src=x>&lt;.png"]
    start(page, files, photo.name, views)
    paint(page, (90, 100), (110, 100))
    mask = marks(page)
    remove(page)
    expect(page.locator("#notes")).to_contain_text("<img src=x>&lt;.png does not match your photo and was left out")
    expect(page.locator("#views small")).to_have_text(["Matched", "Did not match"])
    page.click("#zoom")
    until(page, "document.querySelector('#after').naturalWidth == 1760")
    assert page.locator("#after").bounding_box()["width"] == 1760
    file = download(page, "The photo's own (.png)")
    assert file.suggested_filename == "Café #1 100%-filled.png"

    assert np.abs(np.argwhere(mask).mean(0) - (800, 800)).max() < 4
    Image.fromarray(mask).save(tmp_path / "mask.png")
    arguments = [photo, "--mask", tmp_path / "mask.png", *(f"--context={files / name}" for name in views)]
    assert main(["inpaint", *map(str, arguments), "-o", str(tmp_path / "cli.png")]) == 0
    assert filecmp.cmp(file.path(), tmp_path / "cli.png", shallow=False)


def test_dropping_adds_views_and_replaces_the_photo_and_errors_are_beside_the_file(page, files):
    start(page, files)
    drop(page, "views", files / "other.png")
    expect(page.locator("#views li")).to_have_count(2)
    until(page, "[...document.querySelectorAll('#views img')].every(image => image.naturalWidth)")
    page.get_by_role("button", name="Take away view.png").click()
    expect(page.locator("#views li")).to_have_text([re.compile("other.png")])
    paint(page, (30, 130), (45, 130))
    page.once("dialog", lambda dialog: dialog.accept())
    drop(page, "photo", files / "other.png")
    expect(page.locator("#sheet svg")).to_have_attribute("viewBox", "0 0 220 150")
    assert not marks(page).any()
    expect(page.locator("#progress")).to_contain_text("Replaced photo.png")
    page.evaluate("scrollTo(0, 0)")
    for field in ("photo", "views"):
        choose(page, field, files / "notes.txt")
        expect(page.locator(f"#{field} .errors")).to_contain_text(
            "notes.txt is damaged or not in a known picture format"
        )
        expect(page.locator(f"#{field} .errors")).to_be_in_viewport()
    expect(page.locator("#photo .drop")).to_contain_text("other.png")
    expect(page.locator("#views li")).to_have_count(1)
    paint(page, (30, 130), (45, 130))
    expect(page.locator(".errors p")).to_have_count(0)


def test_three_photos_dropped_on_the_editor_are_the_photo_and_two_views(page, files):
    drop(page, "editor", *(files / name for name in ("photo.png", "view.png", "notes.txt", "other.png")))
    expect(page.locator("#photo .drop")).to_contain_text("photo.png")
    expect(page.locator("#views li")).to_have_text([re.compile("view.png"), re.compile("other.png")])
    expect(page.locator("#views .errors")).to_contain_text("notes.txt is damaged")


@on_desktop
def test_a_photo_chosen_while_the_page_loads_is_not_lost(page, files):
    held = []
    page.route("**/choices", lambda route: held.append(route))
    with page.expect_request("**/choices"):
        page.reload(wait_until="commit")
    choose(page, "photo", files / "photo.png")
    held[0].continue_()
    expect(page.locator("#photo .drop")).to_contain_text("photo.png")


def test_compare_has_a_line_with_named_sides_and_resets_for_a_new_result(page, files, tmp_path):
    start(page, files)
    cover(page, FRIEND, "Brush")
    remove(page)
    page.locator("#compare input").fill("50")
    until(page, "document.querySelector('#before').naturalWidth")
    sheet, line = page.locator("#sheet").bounding_box(), page.locator("#divider").bounding_box()
    before, after = (page.locator("#divider").get_by_text(side).bounding_box() for side in ("Before", "After"))
    assert before["x"] < line["x"] < after["x"] and abs(line["x"] - sheet["x"] - sheet["width"] / 2) < 2
    page.screenshot(path=tmp_path / "compared.png", full_page=True)
    cover(page, STRANGER, "Brush")
    remove(page)
    expect(page.locator("#compare input")).to_have_value("0")
    expect(page.locator("#before")).to_be_hidden()
    expect(page.locator("#divider")).to_be_hidden()


def test_a_place_is_taken_from_the_chosen_view_person_and_all(page, files, tmp_path):
    start(page, files, views=("view.png", "visitor.png", "<img src=x>&lt;.png"))
    cover(page, visitor := np.s_[60:100, 125:145], "Brush")
    shown = marks(page)
    page.click("#take")
    expect(page.locator("#chooser li").last).to_have_text(re.compile("<img src=x>&lt;.png does not match"))
    until(page, "[...document.querySelectorAll('#chooser img')].filter(image => image.naturalWidth).length == 2")
    page.screenshot(path=tmp_path / "previews.png")
    page.keyboard.press("Escape")
    expect(page.locator("#progress")).to_contain_text("Cancelled")
    expect(page.locator("#take")).to_be_focused()
    assert_array_equal(marks(page), shown)

    page.click("#take")
    page.get_by_role("button", name="Take it from this photo: visitor.png").click()
    expect(page.locator("#views small")).to_have_text(["Matched", "Matched", "Did not match"])
    where, result = changed(page, PHOTO)
    assert np.abs(result[visitor] - shot(60, [185])[visitor].astype(int)).mean() < 10 and not where[~shown].any()
    remove(page, "#again")
    assert np.abs(changed(page, PHOTO)[1][visitor] - result[visitor].astype(int)).mean() < 10


def test_the_download_can_leave_out_the_location(page, files):
    start(page, files, "placed.jpg", views=())
    cover(page, FRIEND, "Brush")
    remove(page)
    assert Image.open(download(page, "JPEG").path()).getexif().get_ifd(IFD.GPSInfo)
    page.get_by_label("Leave out the location").check()
    exif = Image.open(download(page, "JPEG").path()).getexif()
    assert IFD.GPSInfo not in exif and exif[Base.Artist] == "Ada"


def test_a_download_waits_for_a_step_back_and_a_double_click_is_one_step(page, files, app):
    start(page, files)
    results = []
    for place in (FRIEND, STRANGER, CAR):
        cover(page, place, "Brush")
        remove(page)
        results.append(changed(page, PHOTO)[1])
    app.go.clear()
    paint(page, (30, 130), (45, 130))
    page.dblclick("#back")
    with page.expect_download() as event:
        page.click("#download")
        expect(page.locator("#next")).to_have_text("Next: Step back, Download")
        app.go.set()
    assert_array_equal(read_photo(event.value.path()).rgb, results[1])
    assert_array_equal(changed(page, PHOTO)[1], results[1])


def test_the_places_to_check_are_shown_one_by_one_at_100_per_cent(page, files, tmp_path):
    start(page, files, LARGE, views=())
    paint(page, (30, 40), (40, 40))
    paint(page, (180, 120), (190, 120))
    hole = marks(page)
    remove(page)
    expect(page.locator("#places p")).to_have_text("2 places to check at 100%")
    corners = set()
    for number in (1, 2):
        page.get_by_role("button", name="Next place to check").click()
        expect(page.locator("#places p")).to_have_text(f"{number} of 2: much was invented")
        expect(page.locator("#level")).to_have_text("100%")
        expect(frame := page.locator("#doubt rect")).to_be_in_viewport(ratio=0.5)
        x, y, width, height = (int(frame.get_attribute(name)) for name in ("x", "y", "width", "height"))
        assert hole[y + height // 2, x + width // 2]
        corners.add((x, y))
    assert len(corners) == 2
    page.screenshot(path=tmp_path / "place.png")
    page.get_by_role("button", name="Next place to check").click()
    expect(page.locator("#zoom")).to_have_text("100%")
    page.get_by_role("button", name="Previous place to check").click()
    expect(page.locator("#places p")).to_contain_text("2 of 2")


def test_the_layers_hold_the_upload_and_the_fill_of_every_pass(page, files):
    start(page, files, "placed.jpg")
    holes = []
    for place in (FRIEND, STRANGER):
        cover(page, place, "Brush")
        holes.append(marks(page))
        remove(page)
    result = changed(page, PHOTO)[1]
    page.get_by_label("Leave out the location").check()
    file = download(page, "Layers: PSD")
    assert file.suggested_filename == "placed-filled.psd"
    photo, fill, view = psd = PSDImage.open(file.path())
    assert (photo.name, fill.name, view.name, view.visible) == ("Photo", "Fill", "view.png", False)
    assert_array_equal(np.asarray(photo.topil())[..., :3], read_photo(files / "placed.jpg").rgb)
    assert_array_equal(np.asarray(psd.composite(force=True))[..., :3], result)
    assert np.count_nonzero(fill.mask.topil()) == np.any(holes, 0).sum()
    assert IFD.GPSInfo not in load_exif(psd.image_resources.get_data(Resource.EXIF_DATA_1))


def test_a_thing_goes_from_all_photos_and_they_come_in_one_download(page, files, app, tmp_path):
    (tmp_path / "photo.png").write_bytes((files / "still.png").read_bytes())
    choose(page, "photo", files / "photo.png", files / "view.png", tmp_path / "photo.png")
    expect(page.locator("#views li")).to_have_count(2)
    cover(page, CAR, "Brush")
    remove(page, "#everywhere")
    remove(page, "#again")
    with page.expect_download() as event:
        page.get_by_role("button", name="Download all").click()
    page.screenshot(path=tmp_path / "all.png", full_page=True)
    with ZipFile(event.value.path()) as archive:
        assert archive.namelist() == ["photo-filled.png", "view-filled.png", "photo-filled-2.png"]
        results = [np.asarray(Image.open(archive.open(name))) for name in archive.namelist()]
    assert not any(pure(result, "car").any() for result in results)
    assert_array_equal(pure(results[0]), pure(PHOTO))
    assert_array_equal(results[1][:, :100], VIEW[:, :100])
    page.click("#back")
    expect(page.locator("#archive")).to_be_hidden()
    expect(page.locator("#views small")).to_have_text(["Not tried yet"] * 2)

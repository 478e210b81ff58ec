"""The page and what its controls do."""

import html
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import gradio as gr

from ..base import InputError
from .previews import INVENTED, SEEN, coverage_map, painted, preview
from .remover import Remover
from .storage import MAX_UPLOAD_MB, prune, read_upload, store

MAX_VIEWS = 8
CSS, PAINTER_HTML, PAINTER_JS = (
    Path(__file__).with_name(name).read_text("utf-8") for name in ("page.css", "painter.html", "painter.js")
)
THEME = gr.themes.Base(font=[gr.themes.Font("system-ui"), gr.themes.Font("sans-serif")]).set(
    body_text_color_subdued="*neutral_500", button_primary_background_fill="*primary_600"
)
TITLE = """<h1>Remove things from a photo</h1>
<p>InConDiff fills the gap with what your other photos saw there. Your pictures stay on this computer.</p>"""
WAITING = '<p class="empty">The result appears here.</p>'
BUSY = '<p class="empty busy">Working&hellip; Large photos take longer, and so does the first removal by name.</p>'

Updates = dict[Any, Any]


class Page:
    """It keeps no state: each event brings the uploads and strokes of its own tab."""

    def __init__(self, remover: Remover, folder: Path) -> None:
        self.remover, self.folder = remover, folder
        with gr.Blocks(title="InConDiff", analytics_enabled=False, fill_width=True) as self.blocks:
            self._lay_out()
            self._connect()

    def _lay_out(self) -> None:
        gr.HTML(TITLE, elem_id="title")
        with gr.Row():
            with gr.Column():
                _step(1, "Your photo", f"up to {MAX_UPLOAD_MB} MB")
                self.photo = gr.File(show_label=False, elem_id="photo", elem_classes="drop")
            with gr.Column():
                _step(2, "Other photos of the place", f"up to {MAX_VIEWS} that show what is behind")
                self.views = gr.File(file_count="multiple", show_label=False, elem_id="views", elem_classes="drop")
        with gr.Row():
            with gr.Column():
                _step(3, "Mark what should go", "paint over it, pick it by name, or both")
                self.painter = gr.HTML(html_template=PAINTER_HTML, js_on_load=PAINTER_JS, elem_id="painter")
                with gr.Row(equal_height=True):
                    self.classes = gr.Dropdown(
                        self.remover.choices,
                        value=[],
                        multiselect=True,
                        allow_custom_value=True,
                        label="Remove by name",
                        info=self.remover.unavailable or "Such as person or car. Also ignored in the other photos.",
                        interactive=not self.remover.unavailable,
                        scale=4,
                        min_width=260,
                        elem_id="classes",
                    )
                    self.button = gr.Button("Remove", variant="primary", scale=1, min_width=120, elem_id="remove")
            with gr.Column():
                _step(4, "Result", "")
                self.notes = gr.HTML(WAITING, elem_id="notes")
                with gr.Column(visible=False) as self.result:
                    shown: dict[str, Any] = {"show_label": False, "interactive": False, "buttons": ["fullscreen"]}
                    with gr.Tab("Before and after"):
                        self.slider = gr.ImageSlider(elem_id="slider", **shown)
                        gr.HTML("Drag the handle: before is on the left, after on the right.")
                    with gr.Tab("Seen or invented", visible=self.remover.has_coverage):
                        self.map = gr.Image(elem_id="map", **shown)
                        self.legend = gr.HTML(elem_id="legend")
                    self.download = gr.DownloadButton(variant="primary", elem_id="download")

    def _connect(self) -> None:
        outputs = [self.painter, self.notes, self.result, self.slider, self.map, self.legend, self.download]
        # One event at a time and in order, so that a new photo also clears a result that was still on its way.
        common: dict[str, Any] = {"concurrency_id": "page", "show_progress": "hidden", "api_visibility": "private"}
        uploads = [self.photo, self.views]
        self.photo.change(self.open, uploads, outputs, **common)
        self.views.change(self.make_room, uploads, **common)
        self.button.click(self.remove, [*uploads, self.painter, self.classes], outputs[1:], **common)

    def make_room(self, path: str | None, views: list[str] | None) -> None:
        prune(self.folder, filter(None, [path, *(views or [])[:MAX_VIEWS]]))

    def open(self, path: str | None, views: list[str] | None) -> Updates:
        """Start afresh with this photo, or with none."""
        updates = {self.painter: None, **self._no_result(WAITING)}
        try:
            self.make_room(path, views)
            if path:
                photo = read_upload(path, "The photo")
                address = "gradio_api/file=" + quote(store(self.folder, preview(photo), "preview.jpg"))
                updates[self.painter] = {"photo": path, "preview": address, "size": photo.size, "strokes": []}
        except Exception as error:
            updates[self.notes] = _failure(error)
        return updates

    def remove(self, path: str | None, views: list[str] | None, painting: Any, names: list[str]) -> Iterator[Updates]:
        yield self._no_result(BUSY)
        try:
            self.make_room(path, views)
            yield self._result(path, views or [], painting or {}, names or [])
        except Exception as error:
            yield self._no_result(_failure(error))

    def _no_result(self, notes: str) -> Updates:
        return {self.notes: notes, self.result: gr.update(visible=False), self.download: None}

    def _result(self, path: str | None, views: list[str], painting: dict[str, Any], names: list[str]) -> Updates:
        if not path:
            raise InputError("Drop in your photo first.")
        if len(views) > MAX_VIEWS:
            raise InputError(
                f"There are {len(views)} other photos; keep the {MAX_VIEWS} that best show what is behind."
            )
        photo = read_upload(path, "The photo")
        marked = painted(painting["strokes"] if painting.get("photo") == path else [], photo.size)
        if not marked.any() and not names:
            raise InputError("Nothing is marked yet: paint over what should go, or pick it by name.")
        named = [(Path(view).name, read_upload(view, "The other photo")) for view in views]
        fill = self.remover.fill(photo, marked, named, names)
        notes = "".join(f'<p role="status">{html.escape(note)}</p>' for note in fill.notes)
        if fill.photo is None:
            return self._no_result(notes)

        after = preview(fill.photo)
        download = store(self.folder, fill.photo, f"{Path(path).stem.lstrip('.')}-filled.png")
        updates: Updates = {
            self.notes: notes,
            self.result: gr.update(visible=True),
            self.slider: (store(self.folder, preview(photo), "before.jpg"), store(self.folder, after, "after.jpg")),
            self.download: gr.update(value=download, label="Download PNG, {} x {}".format(*photo.size)),
        }
        if fill.coverage is not None:
            updates[self.map] = store(self.folder, coverage_map(after, fill.hole, fill.coverage), "map.jpg")
            updates[self.legend] = _legend(round(100 * float(fill.coverage[fill.hole].mean())))
        return updates


def _step(number: int, title: str, hint: str) -> None:
    gr.HTML(f"<h2><b>{number}</b> {title} <span>{hint and '&middot; ' + hint}</span></h2>", elem_classes="step")


def _legend(seen: int) -> str:
    entries = {SEEN: f"Seen in another photo: {seen}%", INVENTED: f"Invented: {100 - seen}%"}
    swatches = "".join(f'<span><i style="background: rgb{rgb}"></i>{text}</span>' for rgb, text in entries.items())
    return swatches + '<span><i style="background: grey"></i>Unchanged</span>'


def _failure(error: Exception) -> str:
    """A refusal is shown as text. Any other error may name the server's files, so only the terminal gets it."""
    message = str(error)
    if not isinstance(error, InputError):
        logging.getLogger(__name__).error("The request failed.", exc_info=error)
        message = "Something went wrong. The terminal that runs the app shows the cause."
    return f'<p class="error" role="alert">{html.escape(message)}</p>'

// The lists, buttons and messages around the photo, drawn from the state.
import { dropName, tick } from "./actions.js";
import { LAYER_FORMATS } from "./downloads.js";
import { dropView } from "./files.js";
import { enqueue } from "./queue.js";
import { address } from "./server.js";
import { $, make, say } from "./shared.js";
import { isMarked } from "./state.js";

const MUCH_INVENTED = 30; // per cent

// A list is made anew only if its `contents` changed, or a click on it could be lost.
// The focus goes to the control that takes its holder's place, or else to the `heir`.
function fill(selector, contents, heir, makeItems) {
  const list = $(selector), controls = () => [...list.querySelectorAll("button, input")];
  if (list.dataset.contents === JSON.stringify(contents)) return;
  const focused = controls().indexOf(document.activeElement);
  list.dataset.contents = JSON.stringify(contents);
  list.replaceChildren(...makeItems());
  if (focused >= 0) (controls()[focused] ?? controls().at(-1) ?? $(heir)).focus();
}

const cross = (name, action) => make("button", { "aria-label": `Take away ${name}`, onclick: () => enqueue(action) }, "×");

function drawLists({ views, names, things, result }) {
  const verdict = ({ id, isFilled }) => isFilled ? "Removed here too" : ({ true: "Matched", false: "Did not match" })[result?.used[id]] ?? "Not tried yet";
  fill("#views ul", views.map((view) => [view.id, verdict(view)]), "#views input", () => views.map((view) => make(
    "li", {},
    make("img", { src: address(view.id, "thumbnail.jpg"), alt: "" }),
    make("span", {}, view.name, make("small", {}, verdict(view))),
    cross(view.name, dropView(view)),
  )));
  fill("#names", names, "#name", () => names.map(({ name }) => make("li", {}, name, cross(name, dropName(name)))));
  fill("#things", things.map(({ key, label, number }) => [key, label, number]), "#name", () => things.map((thing) => {
    const light = (isOn) => () => $(`#frame-${thing.key}`)?.classList.toggle("lit", isOn);
    const onchange = ({ target }) => enqueue(tick(thing, target.checked));
    const box = make("input", { type: "checkbox", onchange, onfocus: light(true), onblur: light(false) });
    return make("li", { onmouseenter: light(true), onmouseleave: light(false) }, make("label", {}, box, `${thing.label} ${thing.number}`));
  }));
  document.querySelectorAll("#things input").forEach((box, index) => (box.checked = things[index].taken));
}

function drawFormats(photo) {
  const formats = { ...(photo?.ending && { [`The photo's own (${photo.ending})`]: photo.ending }), JPEG: ".jpg", PNG: ".png", ...LAYER_FORMATS };
  fill("#format", formats, "#download", () => Object.entries(formats).map(([name, value]) => make("option", { value }, name)));
}

// The slider is left alone while a frame is on its way, and while it is being dragged.
function drawTime({ clip, frame = 0 }, isBusy) {
  const slider = $("#time input"), tell = () => ($("#time output").value = `${((slider.value * clip.seconds) / Math.max(slider.max, 1)).toFixed(2)} s`);
  $("#time").hidden = !clip;
  if (!clip || isBusy || slider.matches(":active")) return;
  [slider.max, slider.value, slider.oninput] = [clip.frames - 1, frame, tell];
  tell();
}

export function drawControls({ state, wanted, actions, status, canUndo, canRedo }) {
  const { photo, result, notes } = state;
  const focused = document.activeElement, isFilling = actions.some(({ fills }) => fills);
  $("#photo .drop span").textContent = photo ? `${photo.name}, ${photo.size.join(" × ")}. Drop another to replace it.` : "Drop or choose a photo or a clip";
  drawTime(photo ?? {}, actions.length > 0);
  drawLists(wanted);
  drawFormats(photo);
  [$("#moving").checked, $("#strangers").checked] = [wanted.onlyMoving, wanted.keepStrangers];
  // Unlike `disabled`, this leaves a button its focus.
  const unusable = { undo: !canUndo, redo: !canRedo, zoom: !photo, remove: isFilling, take: isFilling, everywhere: isFilling, extend: isFilling, again: isFilling, download: isFilling, archive: isFilling };
  for (const [id, isUnusable] of Object.entries(unusable)) $(`#${id}`).setAttribute("aria-disabled", isUnusable);
  [$("#cancel").hidden, $("#result").hidden, $("#seen").hidden] = [!actions.length, !result, result?.invented == null];
  $("#archive").hidden = !state.views.some(({ isFilled }) => isFilled);
  $("#extend").textContent = isMarked(state) ? "Remove and extend" : "Extend";
  $("#editor").setAttribute("aria-busy", actions.length > 0);
  $("#progress").textContent = status;
  $("#next").textContent = actions.length > 1 ? `Next: ${actions.slice(1).map(({ label }) => label).join(", ")}` : "";
  const invented = result?.invented >= MUCH_INVENTED ? [`${result.invented}% of the fill is invented. Check it at 100%; a photo that shows the place clear would help.`] : [];
  say("#notes", [...notes, ...invented, ...(result?.notes ?? [])]);
  if (focused.closest("#cancel[hidden], #result[hidden]")) $("#remove").focus();
}

// Joins the controls to the actions, and draws the page whenever the queue moves.
import * as actions from "./actions.js";
import { drawControls } from "./controls.js";
import { download, downloadAll, isUnsaved } from "./downloads.js";
import { addFiles, pickFrame } from "./files.js";
import { setUpGestures } from "./gestures.js";
import { setUpNames } from "./names.js";
import { drawPlaces } from "./places.js";
import { cancel, enqueue, now, redo, restore, undo, watch } from "./queue.js";
import { ask } from "./server.js";
import { $ } from "./shared.js";
import { draw, reveal, setUpStage, thingAt } from "./stage.js";

const choices = await (await ask("choices")).json();
await restore();

for (const selector of ["#photo", "#views", "#editor"]) {
  const zone = $(selector), input = zone.querySelector("[type=file]");
  const take = (files) => files.length && enqueue(addFiles([...files], selector !== "#views", choices.views));
  if (input) input.onchange = () => (take(input.files), (input.value = ""));
  zone.ondragover = () => zone.classList.add("over");
  zone.ondragleave = () => zone.classList.remove("over");
  zone.ondrop = ({ dataTransfer: { files } }) => (zone.ondragleave(), take(files));
}
document.ondragover = document.ondrop = (event) => event.preventDefault(); // The browser would open the file.
document.onkeydown = (event) => {
  const isTyping = event.target.id === "name" && event.target.value;
  if (!(event.ctrlKey || event.metaKey) || event.key.toLowerCase() !== "z" || isTyping) return;
  event.preventDefault();
  (event.shiftKey ? redo : undo)();
};
window.onbeforeunload = (event) => {
  const { state, actions: pending } = now();
  if (pending.length || isUnsaved(state)) event.preventDefault();
};
Object.entries({
  undo,
  redo,
  cancel,
  download: () => enqueue(download()),
  archive: () => enqueue(downloadAll()),
  back: ({ detail: clicks }) => clicks > 1 || enqueue(actions.stepBack(now().state.result?.border.some(Boolean))),
  again: () => enqueue(actions.tryAgain()),
  remove: () => enqueue(actions.remove()),
  everything: () => enqueue(actions.addName("moving")),
  fence: () => enqueue(actions.addName("obstruction")),
  everywhere: () => enqueue(actions.removeEverywhere()),
  take: () => enqueue(actions.takeFromView()),
}).forEach(([id, press]) => ($(`#${id}`).onclick = (event) => event.target.getAttribute("aria-disabled") === "true" || press(event)));
$("#time input").onchange = ({ target }) => enqueue(pickFrame(target.valueAsNumber));
$("#shape").onchange = () => ($("#sides").hidden = $("#sides").disabled = Boolean($("#shape").value));
$("#shape").onchange(); // A browser may restore the choice on a reload.
$("#frame").onsubmit = (event) => {
  event.preventDefault();
  const sides = [...$("#sides").elements].map(({ valueAsNumber }) => valueAsNumber);
  if ($("#extend").getAttribute("aria-disabled") !== "true") enqueue(actions.extend($("#shape").value || sides.join()));
};
$("#moving").onchange = ({ target }) => enqueue(actions.setOption("Only what moved", { onlyMoving: target.checked }));
$("#strangers").onchange = ({ target }) => enqueue(actions.setOption("Bring in people", { keepStrangers: target.checked }));
setUpStage();
setUpGestures({
  isListOpen: setUpNames(choices, (name) => enqueue(actions.addName(name))),
  onStroke: (stroke) => enqueue(actions.paint(stroke)),
  onClick: (point) => {
    const thing = thingAt(now().wanted.things, point);
    enqueue(thing ? actions.tick(thing, !thing.taken) : actions.outline({ point }));
  },
  onBox: (box) => enqueue(actions.outline({ box })),
});
watch((finished) => {
  drawControls(now());
  draw(now());
  drawPlaces(now().state);
  if (finished?.reveals) reveal();
});
document.querySelectorAll("[type=file]").forEach((input) => input.onchange()); // For files chosen while the page loaded.

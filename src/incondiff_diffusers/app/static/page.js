// Joins the controls to the actions, and draws the page whenever the queue moves.
import * as actions from "./actions.js";
import { drawControls } from "./controls.js";
import { setUpGestures } from "./gestures.js";
import { setUpNames } from "./names.js";
import { cancel, enqueue, now, redo, undo, watch } from "./queue.js";
import { address, ask } from "./server.js";
import { $, make, say } from "./shared.js";
import { draw, setUpStage, thingAt } from "./stage.js";
import { isMarked } from "./state.js";

const choices = await (await ask("choices")).json();
const downloaded = new Set();

async function download() {
  const { result, photo } = now().state, ending = $("#format").value;
  const query = new URLSearchParams({ ending, location: !$("#unplaced").checked });
  say("#failure", []);
  try {
    const file = await (await ask(address(result.id, `download?${query}`))).blob();
    const link = make("a", { href: URL.createObjectURL(file), download: `${photo.name.replace(/\.[^.]*$/, "")}-filled${ending}` });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
    downloaded.add(result.id);
  } catch (error) {
    say("#failure", [error.message]);
  }
}

for (const selector of ["#photo", "#views", "#editor"]) {
  const zone = $(selector), input = zone.querySelector("[type=file]");
  const take = (files) => files.length && enqueue(actions.addFiles([...files], selector !== "#views", choices.views));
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
  if (pending.length || isMarked(state) || (state.photo && !downloaded.has(state.result?.id))) event.preventDefault();
};
Object.entries({
  undo,
  redo,
  cancel,
  download,
  back: () => enqueue(actions.stepBack(now().state.result?.border.some(Boolean))),
  again: () => enqueue(actions.tryAgain()),
  remove: () => enqueue(actions.remove()),
  everything: () => enqueue(actions.addName("moving")),
  take: () => enqueue(actions.takeFromView()),
}).forEach(([id, press]) => ($(`#${id}`).onclick = ({ target }) => target.getAttribute("aria-disabled") === "true" || press()));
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
    enqueue(thing ? actions.tick(thing, !thing.taken) : actions.outline(point));
  },
});
watch(() => (drawControls(now()), draw(now())));
document.querySelectorAll("[type=file]").forEach((input) => input.onchange()); // For files chosen while the page loaded.

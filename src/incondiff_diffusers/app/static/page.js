// All that the user did is one value, `state`. Undo goes back to an earlier one.
import { setUpNames } from "./names.js";
import { $, address, ask, explain, make, runJob, say } from "./shared.js";
import { draw, setUpStage } from "./stage.js";

const UNMARKED = { things: [], strokes: [], notes: [] };
const FRESH = { ...UNMARKED, result: null, names: [] };
const MUCH_INVENTED = 30; // per cent
const choices = await (await ask("choices")).json();
const past = [], future = [], downloaded = new Set();
let state = { ...FRESH, photo: null, views: [], onlyMoving: false, keepStrangers: false };
let running = null, latestPhoto = null;

function change(changes) {
  past.push(state);
  future.length = 0;
  state = { ...state, ...changes };
  say("#failure", []);
  render();
}

function travel(from, to) {
  if (!from.length) return;
  cancel();
  to.push(state);
  state = from.pop();
  render();
}

function orderOf({ photo, result, views, names, onlyMoving, keepStrangers, things, strokes }) {
  const ids = (list) => list.map(({ id }) => id);
  return {
    photo: result?.id ?? photo.id,
    views: ids(views),
    names,
    only_moving: onlyMoving,
    keep_strangers: keepStrangers,
    taken: ids(things.filter((thing) => thing.taken)),
    spared: ids(things.filter((thing) => !thing.taken)),
    strokes,
  };
}

function cancel() {
  running?.abort();
  running = null;
  render();
}

// One job at a time. If it fails or is cancelled, the state stays as it was.
async function run(job, order, apply, errors = "#failure") {
  if (running) return;
  const own = (running = new AbortController());
  say("#failure", []);
  render();
  $("#progress").textContent = "Starting …";
  try {
    const answer = await runJob(job, order, own.signal, (stage) => ($("#progress").textContent = `${stage} …`));
    if (running === own) change(apply(answer));
  } catch (error) {
    // A list of all the classes is no help beside a box that suggests them.
    if (running === own) say(errors, [explain(error).replace(/ It knows .*/s, "")]);
  }
  if (running === own) cancel();
}

const placed = (things, order) => things.map((thing) => ({ ...thing, picture: order.photo }));

function find(changes) {
  if (!state.photo) return render(), say("#finder .errors", ["Add your photo first."]);
  cancel();
  const order = orderOf({ ...state, ...changes }), clicked = () => state.things.filter((thing) => thing.clicked);
  say("#finder .errors", []);
  if (!order.names.length) return change({ ...changes, things: clicked(), notes: [] });
  const apply = ({ things, notes }) => {
    // What the user chose for a thing holds when it is found again.
    const chosen = (thing) => state.things.find((old) => old.chosen && `${old.box}` === `${thing.box}`);
    return { ...changes, notes, things: [...clicked(), ...placed(things, order).map((thing) => chosen(thing) ?? thing)] };
  };
  run("find", order, apply, "#finder .errors");
}

function toggle({ id }) {
  change({ things: state.things.map((thing) => (thing.id === id ? { ...thing, taken: !thing.taken, chosen: true } : thing)) });
}

function remove() {
  if (!state.photo) return say("#failure", ["Add your photo first."]);
  const order = orderOf(state), { things, strokes, result: earlier } = state;
  run("remove", order, (answer) => ({
    ...UNMARKED,
    things: state.things.filter((thing) => !things.some(({ id, taken }) => taken && id === thing.id)),
    strokes: state.strokes.filter((stroke) => !strokes.includes(stroke)), // Those painted meanwhile stay.
    result: { ...answer, order, earlier, marks: { things, strokes } },
  }));
}

function tryAgain() {
  const last = state.result, { views, keep_strangers } = orderOf(state);
  const order = { ...last.order, views, keep_strangers, seed: (last.order.seed ?? 0) + 1 };
  run("remove", order, (answer) => ({ result: { ...last, ...answer, order } }));
}

async function download() {
  const { result, photo } = state, ending = $("#format").value;
  try {
    const file = await (await ask(address(result.id, `download?ending=${encodeURIComponent(ending)}`))).blob();
    const link = make("a", { href: URL.createObjectURL(file), download: `${photo.name.replace(/\.[^.]*$/, "")}-filled${ending}` });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
    downloaded.add(result.id);
  } catch (error) {
    say("#failure", [explain(error)]);
  }
}

async function upload(file) {
  return (await ask(`pictures?name=${encodeURIComponent(file.name)}`, { method: "POST", body: file })).json();
}

async function addPhoto([file, ...others]) {
  say("#photo .errors", others.length ? ["One photo at a time: the others go into the box below."] : []);
  $("#photo .drop span").textContent = `Reading ${(latestPhoto = file).name} …`;
  try {
    const photo = await upload(file);
    if (latestPhoto !== file) return;
    cancel();
    change({ ...FRESH, photo });
  } catch (error) {
    say("#photo .errors", [explain(error)]);
    render();
  }
}

async function addViews(files) {
  const errors = [];
  for (const file of files) {
    try {
      if (state.views.length >= choices.views) throw new Error(`${file.name} was not added: ${choices.views} is the most.`);
      const view = await upload(file);
      change({ views: [...state.views, view] });
    } catch (error) {
      errors.push(explain(error));
    }
  }
  say("#views .errors", errors);
}

// Lists are made anew, so the focus is handed to the control that takes its holder's place.
function fill(selector, items) {
  const list = $(selector), controls = () => [...list.querySelectorAll("button, input")];
  const focused = controls().indexOf(document.activeElement);
  list.replaceChildren(...items);
  if (focused >= 0) (controls()[focused] ?? controls().at(-1))?.focus();
}

function render() {
  const { photo, views, names, things, result, notes } = state;
  const cross = (name, onclick) => make("button", { "aria-label": `Take away ${name}`, onclick }, "×");
  $("#photo .drop span").textContent = photo ? `${photo.name}, ${photo.size.join(" × ")}. Drop another to replace it.` : "Drop or choose a photo";
  fill("#views ul", views.map((view) => make(
    "li", {},
    make("img", { src: address(view.id, "thumbnail.jpg"), alt: "" }),
    make("span", {}, view.name, make("small", {}, { true: "Matched", false: "Did not match" }[result?.used[view.id]] ?? "Not tried yet")),
    cross(view.name, () => change({ views: state.views.filter((other) => other !== view) })),
  )));
  fill("#names", names.map((name) => make("li", {}, name, cross(name, () => find({ names: names.filter((other) => other !== name) })))));
  fill("#things", things.map((thing, index) => {
    const light = (isOn) => () => $(`#frame-${thing.id}`)?.classList.toggle("lit", isOn);
    const box = make("input", { type: "checkbox", checked: thing.taken, onchange: () => toggle(thing), onfocus: light(true), onblur: light(false) });
    return make("li", { onmouseenter: light(true), onmouseleave: light(false) }, make("label", {}, box, `${thing.label} ${index + 1}`));
  }));
  [$("#moving").checked, $("#strangers").checked] = [state.onlyMoving, state.keepStrangers];
  [$("#undo").disabled, $("#redo").disabled, $("#zoom").disabled] = [!past.length, !future.length, !photo];
  for (const button of ["#remove", "#again"]) $(button).setAttribute("aria-disabled", Boolean(running));
  [$("#cancel").hidden, $("#result").hidden, $("#seen").hidden] = [!running, !result, result?.invented == null];
  const invented = result?.invented >= MUCH_INVENTED ? [`${result.invented}% of the fill is invented, as no other photo saw it. Check it at 100%.`] : [];
  say("#notes", [...notes, ...invented, ...(result?.notes ?? [])]);
  if (!running) $("#progress").textContent = result?.invented == null ? "" : `Done: ${100 - result.invented}% of the fill was seen.`;
  if (photo && $("#format").dataset.photo !== photo.id) {
    const formats = { ...(photo.ending && { [`The photo's own (${photo.ending})`]: photo.ending }), JPEG: ".jpg", PNG: ".png" };
    $("#format").replaceChildren(...Object.entries(formats).map(([name, value]) => make("option", { value }, name)));
    $("#format").dataset.photo = photo.id;
  }
  draw(state);
}

for (const [selector, take] of [["#photo", addPhoto], ["#views", addViews], ["#editor", addPhoto]]) {
  const zone = $(selector), input = zone.querySelector("[type=file]");
  if (input) input.onchange = () => (input.files.length && take([...input.files]), (input.value = ""));
  zone.ondragover = () => zone.classList.add("over");
  zone.ondragleave = () => zone.classList.remove("over");
  zone.ondrop = ({ dataTransfer: { files } }) => (zone.ondragleave(), files.length && take([...files]));
}
document.ondragover = document.ondrop = (event) => event.preventDefault(); // The browser would open the file.
document.onkeydown = (event) => {
  if (!(event.ctrlKey || event.metaKey) || event.key.toLowerCase() !== "z" || event.target.id === "name") return;
  event.preventDefault();
  $(event.shiftKey ? "#redo" : "#undo").click();
};
window.onbeforeunload = (event) => {
  const isMarked = state.strokes.length || state.things.some((thing) => thing.taken);
  if (isMarked || (state.photo && !downloaded.has(state.result?.id))) event.preventDefault();
};
Object.entries({
  undo: () => travel(past, future),
  redo: () => travel(future, past),
  back: () => (cancel(), change({ ...state.result.marks, result: state.result.earlier })),
  again: tryAgain,
  remove,
  cancel,
  download,
}).forEach(([id, action]) => ($(`#${id}`).onclick = action));
$("#moving").onchange = ({ target }) => find({ onlyMoving: target.checked });
$("#strangers").onchange = ({ target }) => change({ keepStrangers: target.checked });
setUpStage({
  isListOpen: setUpNames(choices, (name) => find({ names: [...new Set([...state.names, name])] })),
  onStroke: (stroke) => change({ strokes: [...state.strokes, stroke] }),
  onThing: toggle,
  onPoint: (point) => {
    const order = { ...orderOf(state), point };
    run("point", order, ({ things }) => ({ things: [...state.things, ...placed(things, order).map((thing) => ({ ...thing, clicked: true }))] }));
  },
});
render();

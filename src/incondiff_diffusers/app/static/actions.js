// What the user can do, each as an action for the queue.
import { choose } from "./chooser.js";
import { Gone, runJob, upload } from "./server.js";
import { complain } from "./shared.js";
import { FRESH, merged, orderOf, sizeOf } from "./state.js";

const FINDER = "#finder .errors";
let clock = 0;

function needPhoto({ photo }) {
  if (!photo) throw new Error("Add your photo first.");
}

// With `hasPhoto`, the first file is the photo. All others are views. A file that is refused does not stop the rest.
export const addFiles = (files, hasPhoto, mostViews) => ({
  label: `Add ${files.length > 1 ? `${files.length} photos` : files[0].name}`,
  async work(state, { signal, onStage }) {
    let changes = {};
    for (const [index, file] of files.entries()) {
      const isPhoto = hasPhoto && !index, views = changes.views ?? state.views;
      try {
        if (!isPhoto && views.length >= mostViews) throw new Error(`${file.name} was not added: ${mostViews} is the most.`);
        onStage(`Reading ${file.name}`);
        const picture = await upload(file, signal);
        changes = isPhoto ? { ...FRESH, photo: picture } : { ...changes, views: [...views, picture] };
        if (isPhoto && state.photo) this.done = () => `Replaced ${state.photo.name}. Undo brings it back.`;
      } catch (error) {
        if (signal.aborted || error instanceof Gone) throw error;
        complain(isPhoto ? "#photo .errors" : "#views .errors", error.message);
      }
    }
    return changes;
  },
});

export const dropView = ({ id, name }) => ({
  label: `Take away ${name}`,
  change: ({ views }) => ({ views: views.filter((view) => view.id !== id) }),
});

const without = (names, name) => names.filter((own) => own.name !== name);

export const addName = (name, at = ++clock) => ({
  label: `Find ${name}`,
  errors: FINDER,
  change: ({ names }) => ({ names: [...without(names, name), { name, at }] }),
  work: needPhoto,
});

export const dropName = (name) => ({
  label: `Take away ${name}`,
  errors: FINDER,
  change: ({ names }) => ({ names: without(names, name) }),
});

export const setOption = (label, changes) => ({ label, errors: FINDER, change: () => changes });

export const paint = (stroke, at = ++clock) => ({
  points: true,
  label: { brush: "Paint", eraser: "Erase", protect: "Protect" }[stroke.tool],
  change: ({ strokes }) => ({ strokes: [...strokes, { ...stroke, at }] }),
});

export const tick = ({ key, label }, taken, at = ++clock) => ({
  label: `${taken ? "Take" : "Keep"} ${label}`,
  change: ({ things }) => ({ things: things.map((own) => (own.key === key ? { ...own, taken, chosen: true, at } : own)) }),
  work({ things }) {
    if (!things.some((own) => own.key === key)) throw new Error(`That ${label} was already gone. Undo brings it back.`);
  },
});

export const outline = (point, at = ++clock) => ({
  label: "Outline what you clicked",
  points: true,
  async work(state, job) {
    const { things } = await runJob("point", { ...orderOf(state), point }, job);
    return { things: await merged(state.things, things, () => ({ taken: true, chosen: true, clicked: true, at })) };
  },
});

// What was kept, erased or protected stays so in the next pass, and moves with a wider frame.
function filled(state, order, answer, at) {
  const { names, things, strokes, notes, marks, result, sought, marked } = state;
  const [left, top, right, bottom] = answer.border, [width, height] = sizeOf(state);
  const size = answer.border.some(Boolean) ? [left + width + right, top + height + bottom] : sizeOf(state);
  const moved = ([x, y, ...rest]) => [x + left, y + top, ...rest];
  return {
    things: things.filter(({ taken }) => !taken).map((thing) => ({ ...thing, spared: true, box: moved(thing.box) })),
    strokes: strokes.filter(({ tool }) => tool !== "brush").map((stroke) => ({ ...stroke, points: stroke.points.map(moved) })),
    notes: [],
    result: { ...answer, order, at, size, before: { names, things, strokes, notes, marks, result, sought, marked } },
  };
}

const FILLS = {
  fills: true,
  done: ({ result }) => (result.invented === null ? "Done." : `Done: ${100 - result.invented}% of the fill was seen.`),
};

export const remove = (at = ++clock) => ({
  ...FILLS,
  label: "Remove",
  async work(state, job) {
    needPhoto(state);
    return filled(state, orderOf(state), await runJob("remove", orderOf(state), job), at);
  },
});

// Any marks are filled in the same pass. Another seed keeps the border, even if the other photos have changed.
export const extend = (frame, at = ++clock) => ({
  ...FILLS,
  label: "Extend",
  reframes: true,
  async work(state, job) {
    needPhoto(state);
    const answer = await runJob("remove", { ...orderOf(state), extend: frame }, job);
    return filled(state, { ...orderOf(state), extend: answer.border.join() }, answer, at);
  },
});

export const takeFromView = (at = ++clock) => ({
  ...FILLS,
  label: "Take it from a photo",
  async work(state, job) {
    needPhoto(state);
    const order = orderOf(state), { offers } = await runJob("offer", order, job);
    job.onStage("Choose a photo");
    const index = await choose(state.views, offers, job.signal);
    return filled(state, { ...order, source: order.views[index] }, offers[index], at);
  },
});

function lastResult({ result }) {
  if (!result) throw new Error("There is no removal to go back to.");
  return result;
}

export const tryAgain = () => ({
  ...FILLS,
  label: "Try another seed",
  async work(state, job) {
    const last = lastResult(state), { views, keep_strangers } = orderOf(state);
    const order = { ...last.order, views, keep_strangers, seed: (last.order.seed ?? 0) + 1 };
    return { result: { ...last, ...(await runJob("remove", order, job)), order } };
  },
});

export const stepBack = (reframes) => ({ label: "Step back", reframes, work: (state) => lastResult(state).before });

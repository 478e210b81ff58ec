// What the user can do, each as an action for the queue.
import { choose } from "./chooser.js";
import { runJob } from "./server.js";
import { merged, orderOf, sizeOf } from "./state.js";

const FINDER = "#finder .errors";
let clock = Date.now(); // It must not start again after a reload.

export function needPhoto({ photo }) {
  if (!photo) throw new Error("Add your photo first.");
}

const without = (names, name) => names.filter((own) => own.name !== name);

export const addName = (name, at = ++clock) => ({
  label: `Find ${name}`,
  errors: FINDER,
  change: ({ names }) => ({ names: [...without(names, name), { name, at }] }),
  work: needPhoto,
  reveals: true,
  done: ({ things }) => `Marked: ${things.filter(({ taken }) => taken).length} of ${things.length} found.`,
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

// The `spot` is a { point } or a { box }.
export const outline = (spot, at = ++clock) => ({
  label: spot.box ? "Outline what is in the box" : "Outline what you clicked",
  points: true,
  async work(state, job) {
    const { things } = await runJob("point", { ...orderOf(state), ...spot }, job);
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
  needsPrevious: true,
  reveals: true,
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

// The results of the other photos take their places, so that a further pass builds on all of them.
const withResults = (views, { others }) => views.map((view) => ({ ...view, id: others[view.id], isFilled: true }));

export const removeEverywhere = (at = ++clock) => ({
  ...FILLS,
  label: "Remove from all photos",
  async work(state, job) {
    needPhoto(state);
    const order = { ...orderOf(state), everywhere: true }, answer = await runJob("remove", order, job);
    const { result, ...changes } = filled(state, order, answer, at);
    const before = { ...result.before, views: state.views };
    return { ...changes, views: withResults(state.views, answer), result: { ...result, before } };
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
    const used = Object.assign({}, ...offers.map((offer) => offer.used));
    return filled(state, { ...order, source: order.views[index] }, { ...offers[index], used }, at);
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
    const order = { ...last.order, keep_strangers, seed: (last.order.seed ?? 0) + 1, ...(last.others ? {} : { views }) };
    const answer = await runJob("remove", order, job);
    if (!last.others) return { result: { ...last, ...answer, used: { ...last.used, ...answer.used }, order } };
    return { result: { ...last, ...answer, order }, views: withResults(last.before.views, answer) };
  },
});

export const stepBack = (reframes) => ({ label: "Step back", reframes, reveals: true, work: (state) => lastResult(state).before });

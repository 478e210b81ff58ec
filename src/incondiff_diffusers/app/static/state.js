// All that the user did is one value, the state. Its finds and its marks come from the server, and always fit the rest.
import { runJob, withImage } from "./server.js";

// Strokes, names and things carry `at`, their place in the order of the user's actions, so that the later one wins.
export const FRESH = { names: [], things: [], strokes: [], notes: [], marks: null, result: null, sought: null, marked: null };
export const EMPTY = { ...FRESH, photo: null, views: [], onlyMoving: false, keepStrangers: false };

// The size of the picture as it is now. It is the same array until the frame changes.
export const sizeOf = ({ photo, result }) => result?.size ?? photo.size;

export function orderOf({ photo, result, views, names, onlyMoving, keepStrangers, things, strokes, marks }) {
  return {
    photo: result?.id ?? photo.id,
    views: views.map(({ id }) => id),
    names: names.map(({ name }) => name),
    only_moving: onlyMoving,
    keep_strangers: keepStrangers,
    things: things.map(({ id, taken, clicked, spared, at }) => ({ id, taken, clicked, spared, at })),
    strokes,
    marks: marks?.id,
  };
}

// A thing that is found again keeps its `key` and its place in the list, and what the user chose for it.
export async function merged(things, found, decide) {
  const renewed = (await Promise.all(found.map(withImage))).map((thing) => {
    const old = things.find(({ id }) => id === thing.replaces);
    return { ...thing, key: old?.key ?? thing.id, spared: old?.spared, ...decide(thing, old) };
  });
  const again = (old) => renewed.find(({ key }) => key === old.key);
  return [...things.map((old) => again(old) ?? old), ...renewed.filter(({ replaces }) => !replaces)];
}

async function withFinds(state, job) {
  const { names, onlyMoving, views } = state, needsViews = onlyMoving || names.some(({ name }) => ["moving", "obstruction"].includes(name));
  const sought = JSON.stringify([names, needsViews && views.map(({ id }) => id)]);
  if (sought === state.sought) return state;
  const { things: all, notes } = names.length ? await runJob("find", orderOf(state), job) : { things: [], notes: [] };
  const namedAt = (thing) => Math.max(...names.filter(({ name }) => thing.names.includes(name)).map(({ at }) => at));
  // A name that a removal has dealt with finds nothing new until it is typed again.
  const found = all.filter((thing) => thing.replaces || namedAt(thing) > (state.result?.at ?? 0));
  const things = await merged(state.things, found, (thing, old) => {
    const named = namedAt(thing);
    if (!old?.chosen) return { at: thing.taken ? named : 0 };
    return { chosen: true, clicked: old.clicked, taken: old.taken, at: old.taken ? Math.max(old.at, named) : old.at };
  });
  const stays = ({ id, clicked, chosen, taken }) => clicked || (chosen && !taken) || found.some((own) => own.id === id);
  return { ...state, things: things.filter(stays), notes, sought };
}

async function withMarks(state, job) {
  const order = orderOf(state), marked = JSON.stringify([order.photo, order.views, order.things, order.strokes]);
  if (marked === state.marked) return state;
  const marks = state.strokes.length || state.things.some(({ taken }) => taken) ? await runJob("mark", order, job) : {};
  return { ...state, marks: marks.id ? await withImage(marks) : null, marked };
}

// Finds and marks again whatever a change has made stale.
export async function settled(state, job) {
  return state.photo ? withMarks(await withFinds(state, job), job) : state;
}

export const isMarked = ({ marks }) => Boolean(marks && !marks.isEmpty);

// All that the user did is one value, the state. Its finds and its marks come from the server, and always fit the rest.
import { loaded, runJob } from "./server.js";

// Strokes, names and things carry `at`, their place in the order of the user's actions, so that the later one wins.
export const FRESH = { names: [], things: [], strokes: [], notes: [], marks: null, result: null, sought: null, marked: null };
export const EMPTY = { ...FRESH, photo: null, views: [], onlyMoving: false, keepStrangers: false };

const NEED_VIEWS = { moving: "what moved", obstruction: "a fence or cables" };
export const needsViews = ({ name }) => Object.hasOwn(NEED_VIEWS, name);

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

// A thing that is found again keeps its `key`, its number and its place in the list, and what the user chose for it.
export async function merged(things, found, decide) {
  let highest = Math.max(0, ...things.map(({ number }) => number));
  const renewed = (await Promise.all(found.map(loaded))).map((thing) => {
    const old = things.find(({ id }) => id === thing.replaces);
    return { ...thing, key: old?.key ?? thing.id, number: old?.number ?? ++highest, spared: old?.spared, ...decide(thing, old) };
  });
  const again = (old) => renewed.find(({ key }) => key === old.key);
  return [...things.map((old) => again(old) ?? old), ...renewed.filter(({ replaces }) => !replaces)];
}

// A name that needs views is refused if none matches. If the views that it had are gone, it goes with them.
function withoutUnmatched(state, before) {
  const lost = state.names.filter(needsViews), what = lost.map(({ name }) => NEED_VIEWS[name]).join(" or ");
  if (lost.some((name) => !before.names.includes(name))) {
    throw new Error(`To find ${what}, another photo must match this one, and none did. Add some shots of the same place.`);
  }
  return { ...state, names: state.names.filter((name) => !lost.includes(name)) };
}

async function withFinds(state, before, job) {
  // A name that a removal has dealt with finds nothing until it is typed again.
  const { onlyMoving, views } = state, names = state.names.filter(({ at }) => at > (state.result?.at ?? 0));
  const sought = JSON.stringify([state.names, onlyMoving, (onlyMoving || names.some(needsViews)) && views.map(({ id }) => id)]);
  if (sought === state.sought) return state;
  const answer = names.length ? await runJob("find", orderOf({ ...state, names }), job) : { things: [], notes: [] };
  if (answer.isUnmatched) return withFinds(withoutUnmatched(state, before), before, job);
  const { notes } = answer, found = answer.things.filter((thing) => thing.replaces || thing.names.length);
  const namedAt = (thing) => Math.max(...names.filter(({ name }) => thing.names.includes(name)).map(({ at }) => at));
  const things = await merged(state.things, found, (thing, old) => {
    const named = namedAt(thing);
    if (!old?.chosen) return { at: thing.taken ? named : 0 };
    return { chosen: true, clicked: old.clicked, taken: old.taken, at: old.taken ? Math.max(old.at, named) : old.at };
  });
  const isSettled = (thing) => thing.spared && state.names.some((own) => thing.names.includes(own.name) && !names.includes(own));
  const stays = (thing) => thing.clicked || (thing.chosen && !thing.taken) || isSettled(thing) || found.some(({ id }) => id === thing.id);
  return { ...state, things: things.filter(stays), notes, sought };
}

async function withMarks(state, job) {
  const order = orderOf(state), marked = JSON.stringify([order.photo, order.views, order.things, order.strokes]);
  if (marked === state.marked) return state;
  const marks = state.strokes.length || state.things.some(({ taken }) => taken) ? await runJob("mark", order, job) : {};
  return { ...state, marks: marks.id ? await loaded(marks) : null, marked };
}

// Finds and marks again whatever a change has made stale.
export async function settled(state, before, job) {
  return state.photo ? withMarks(await withFinds(state, before, job), job) : state;
}

export const isMarked = ({ marks }) => Boolean(marks && !marks.isEmpty);

// Whether the user has marked, kept or protected anything since the last removal.
export function hasNewMarks({ result, strokes, things, names }) {
  return [...strokes, ...things, ...names].some(({ at }) => at > (result?.at ?? 0));
}

// The user's actions take effect one at a time and in order. One that fails or is cancelled changes nothing.
//
// An action has a `label`, and either or both of `change(state)`, which the controls show at once, and
// `work(state, job)`, which asks the server. Each returns what to change. `errors` is where a failure is told.
// One that `needsPrevious` is given up with the action before it, whose outcome it was meant for.
// One that `reveals` changes the photo, which is then brought into view.
// One that `points` at pixels is refused while one that `reframes` is on its way to move them.
import { Gone, loaded, open, page } from "./server.js";
import { clearErrors, complain } from "./shared.js";
import { EMPTY, settled } from "./state.js";

const past = [], future = [];
let state = EMPTY, waiting = [], running = null, outcome = "", listener;

const pending = () => (running ? [running.action, ...waiting] : waiting);
const changed = (before, action) => ({ ...before, ...action.change?.(before) });

// `state` has taken effect, and `wanted` also holds the changes that are on their way.
export function now() {
  const actions = pending();
  return {
    state,
    wanted: actions.reduce(changed, state),
    actions,
    status: running ? `${running.stage} …` : outcome,
    canUndo: past.length + actions.length > 0,
    canRedo: future.length > 0 && !running,
  };
}

// `onChange` is given the action that has just taken effect, if one has.
export function watch(onChange) {
  (listener = onChange)();
}

const save = () => history.replaceState({ page, past, state, future }, "");

// After a reload, takes up the work where it was. Actions that were still on their way are not run.
export async function restore() {
  const saved = history.state, isKept = await open();
  if (saved && !isKept && saved.state.photo) complain("#failure", "This page was closed for too long, so the app has deleted its pictures.");
  if (!saved || !isKept) return;
  const states = [...saved.past, saved.state, ...saved.future];
  await Promise.all([...new Set(states.flatMap(({ things, marks }) => [...things, ...(marks ? [marks] : [])]))].map(loaded));
  past.push(...saved.past);
  future.push(...saved.future);
  state = saved.state;
}

export function enqueue(action) {
  clearErrors();
  if (action.points && pending().some(({ reframes }) => reframes)) complain("#failure", "The frame is changing. Mark that again when it is done.");
  else waiting.push(action);
  advance();
}

async function advance(finished) {
  if (running || !waiting.length) return listener(finished);
  const action = waiting.shift(), controller = new AbortController();
  const own = (running = { action, controller, stage: action.label });
  const job = { signal: controller.signal, onStage: (stage) => ((own.stage = stage), listener()) };
  listener();
  try {
    const next = changed(state, action), after = await settled({ ...next, ...(await action.work?.(next, job)) }, state, job);
    if (running !== own) return;
    if (Object.keys(after).some((key) => after[key] !== state[key])) {
      past.push(state);
      future.length = 0;
    }
    [state, running, outcome] = [after, null, action.done?.(after) ?? ""];
    advance(action);
    save();
  } catch (error) {
    if (running !== own) return;
    // A list of all the classes is no help beside a box that suggests them.
    complain((!(error instanceof Gone) && action.errors) || "#failure", error.message.replace(/ It knows .*/s, ""));
    giveUp("Failed", error instanceof Gone);
  }
}

function giveUp(word, isGone = false) {
  const dropped = waiting.filter(({ needsPrevious }) => needsPrevious || isGone);
  if (dropped.length) complain("#failure", `Not done, as the step before did not finish: ${dropped.map(({ label }) => label).join(", ")}.`);
  waiting = waiting.filter((action) => !dropped.includes(action));
  running.controller.abort();
  [outcome, running] = [`${word}: ${running.action.label}. Nothing was changed.`, null];
  advance();
}

export function cancel() {
  if (running) giveUp("Cancelled");
}

function travel(from, to) {
  if (!from.length || running) return;
  clearErrors();
  to.push(state);
  [state, outcome] = [from.pop(), ""];
  listener();
  save();
}

// Takes back the latest action alone, whether it is waiting, running or done.
export function undo() {
  if (waiting.pop()) listener();
  else if (running) cancel();
  else travel(past, future);
}

export const redo = () => travel(future, past);

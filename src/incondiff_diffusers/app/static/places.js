// Stepping through the places of a result in which a flaw is likely, each at 100%.
import { $, make } from "./shared.js";
import { show } from "./zoom.js";

let result = null, index = -1;

function draw() {
  const places = result?.places ?? [], place = places[index];
  $("#places").hidden = result?.invented == null;
  $("#previous").hidden = $("#following").hidden = !places.length;
  const count = `${places.length} ${places.length === 1 ? "place" : "places"} to check at 100%`;
  $("#places p").textContent = place ? `${index + 1} of ${places.length}: ${place.reason}` : places.length ? count : "No place in the fill is doubtful.";
  $("#doubt").replaceChildren(...(place ? [frameOf(place.box)] : []));
}

const frameOf = ([x, y, right, bottom]) => make("rect", { x, y, width: right - x, height: bottom - y });

// Between the last place and the first, the whole photo shows.
function step(by) {
  const stops = result.places.length + 1;
  index = ((index + 1 + by + stops) % stops) - 1;
  draw();
  $("#view").scrollIntoView({ block: "nearest" });
  if (index < 0) return show(null);
  const [left, top, right, bottom] = result.places[index].box;
  show(1, undefined, [(left + right) / 2, (top + bottom) / 2]);
}

export function drawPlaces(state) {
  if (state.result?.id !== result?.id) index = -1;
  result = state.result;
  draw();
}

$("#previous").onclick = () => step(-1);
$("#following").onclick = () => step(1);

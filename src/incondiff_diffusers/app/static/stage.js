// The photo with its marks. Points are in the pixels of the full photo, whatever its size on the screen.
import { address, imageOf } from "./server.js";
import { $, make } from "./shared.js";
import { hasNewMarks, isMarked, sizeOf } from "./state.js";
import { isZoomed, scale, setSize, setUpZoom, show } from "./zoom.js";

const sheet = $("#sheet");
const PREVIEW_SIDE = 1600;
const HINTS = {
  select: "Click a thing to take it out, and again to keep it. Scroll or pinch to zoom, and drag to move.",
  box: "Drag a box around a thing to take all of it out.",
  brush: "Paint over what should go. To move the photo, use two fingers or the middle button.",
  eraser: "Rub out marks or protection that should not be there.",
  protect: "Paint over what must stay. No find or brush marks it until you erase the protection.",
};
let shown, wet = null;

export const tool = () => $("#tools :checked").value;

// Left, top, right and bottom of the box between the ends of a drag.
export function cornersOf({ points }) {
  const [a, b] = [points[0], points.at(-1)];
  return [Math.min, Math.max].flatMap((pick) => [pick(a[0], b[0]), pick(a[1], b[1])]);
}

function line({ tool: own, width, points }) {
  const [x, y, right, bottom] = cornersOf({ points });
  if (own === "box") return make("rect", { x, y, width: right - x, height: bottom - y });
  return make("polyline", { class: own, "stroke-width": width, points: [points[0], ...points].join(" ") });
}

function covers(thing, [x, y]) {
  const [left, top] = thing.box, pixel = new OffscreenCanvas(1, 1).getContext("2d");
  pixel.drawImage(imageOf(thing), left - Math.floor(x), top - Math.floor(y));
  return pixel.getImageData(0, 0, 1, 1).data[3] > 0;
}

// The smallest of the things that cover a point.
export function thingAt(things, point) {
  const area = ({ box }) => box[2] * box[3];
  return things.filter((thing) => covers(thing, point)).sort((a, b) => area(a) - area(b))[0];
}

function setSource(image, source) {
  image.hidden = !source;
  if (source && image.getAttribute("src") !== source) image.src = source;
}

function drawPictures() {
  const { photo, result } = shown.state, share = result ? +$("#compare input").value : 0;
  if (!photo) return;
  const isClose = isZoomed() && Math.max(...sizeOf(shown.state)) * scale() * devicePixelRatio > PREVIEW_SIDE;
  const kind = isClose ? "full.jpg" : "preview.jpg";
  setSource($("#after"), address(result?.id ?? photo.id, kind));
  setSource($("#before"), share && address(result.order.photo, kind));
  const [west, north, east, south] = result?.border ?? [0, 0, 0, 0];
  $("#before").style.padding = [north, east, south, west].map((side) => `${side * scale()}px`).join(" ");
  setSource($("#map"), result?.invented != null && $("#seen input").checked && address(result.id, "map.png"));
  $("#divider").hidden = !share;
  // The line divides the part that is on the screen, so it cannot be lost at a high zoom.
  const stage = $("#stage").getBoundingClientRect(), { left, right } = sheet.getBoundingClientRect();
  const from = Math.max(left, stage.left), x = from + (share / 100) * (Math.min(right, stage.right) - from);
  $("#before").style.clipPath = `inset(0 ${right - x}px 0 0)`;
  $("#divider").style.left = `${x - stage.left}px`;
}

// Strokes that the server has not yet made part of the marks, and the one that is being drawn.
export function drawWet(stroke) {
  const { state, wanted } = shown, isNew = ({ at }) => !state.strokes.some((own) => own.at === at);
  $("#wet").replaceChildren(...[...wanted.strokes.filter(isNew), ...((wet = stroke) ? [wet] : [])].map(line));
  // Nothing covers a result until the user marks again.
  const isBare = state.result && !wet && !isMarked(state) && !hasNewMarks(wanted);
  sheet.classList.toggle("bare", Boolean(isBare));
}

function drawMarks({ marks }, size) {
  const image = marks && imageOf(marks);
  if ($("#marks").firstChild !== image) $("#marks").replaceChildren(...(image ? [image] : []));
  ["left", "top", "width", "height"].forEach((side, index) => {
    if (image) image.style[side] = `${(100 * marks.box[index]) / size[index % 2]}%`;
  });
}

export function draw(now = shown) {
  const { photo, result } = now.state;
  if (result?.id !== shown?.state.result?.id) $("#compare input").value = 0;
  shown = now;
  [sheet.hidden, $("#stage .empty").hidden, $("#level").hidden] = [!photo, Boolean(photo), !photo];
  $("#hint").textContent = photo ? HINTS[tool()] : "";
  $("#stage").classList.toggle("painting", Boolean(photo) && tool() !== "select");
  if (!photo) return;
  const size = sizeOf(now.state);
  setSize(size);
  $("#sheet svg").setAttribute("viewBox", `0 0 ${size.join(" ")}`);
  drawPictures();
  drawMarks(now.state, size);
  drawWet(wet);
  $("#frames").replaceChildren(...now.wanted.things.map(({ key, taken, box: [x, y, width, height] }) =>
    make("rect", { id: `frame-${key}`, class: taken ? "taken" : "kept", x, y, width, height })));
}

// Brings the photo onto the screen, unless a stroke is being drawn. A phone's keyboard would cover it.
export function reveal() {
  if (wet) return;
  if (matchMedia("(pointer: coarse)").matches) $("#name").blur();
  $("#view").scrollIntoView({ block: "nearest" });
}

// 100% goes to the latest mark, which is what one wants to see from close by.
function toggleZoom() {
  const { state } = shown;
  if (!state.photo || isZoomed()) return show(null);
  const { things, strokes } = isMarked(state) ? state : (state.result?.before ?? state);
  const centres = things.filter(({ taken }) => taken).map(({ at, box: [x, y, width, height] }) => ({ at, points: [[x + width / 2, y + height / 2]] }));
  const latest = [...centres, ...strokes].sort((a, b) => a.at - b.at).at(-1);
  const corner = isMarked(state) || !state.result ? [0, 0] : state.result.border;
  show(1, undefined, latest?.points[0].map((side, axis) => side + corner[axis]));
}

export function setUpStage() {
  setUpZoom(drawPictures);
  $("#zoom").onclick = toggleZoom;
  $("#stage").onscroll = $("#compare").oninput = $("#seen").oninput = drawPictures;
  $("#tools").oninput = () => draw();
}

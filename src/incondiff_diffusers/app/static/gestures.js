// What the mouse, fingers and keys do on the photo: click, paint, draw a box, pan and zoom.
import { $ } from "./shared.js";
import { cornersOf, drawWet, tool } from "./stage.js";
import { pointOf, scale, show } from "./zoom.js";

const stage = $("#stage"), sheet = $("#sheet");
const SLIP = 6; // A pointer may move this many pixels and still click. More would swallow short drags.
const WHEEL = 400; // The pixels of scrolling that double the size.
const STEP = Math.SQRT2;

const placeOf = ({ clientX, clientY }) => [clientX, clientY];
const distance = (a, b = a) => Math.hypot(a[0] - b[0], a[1] - b[1]);
const centre = (a, b = a) => [(a[0] + b[0]) / 2, (a[1] + b[1]) / 2];

export function setUpGestures({ onStroke, onBox, onClick, isListOpen }) {
  const pointers = new Map();
  let stroke = null, grip = null, pressed = null;

  // The point of the photo that stays under the pointer, or between two fingers.
  function takeHold() {
    const places = [...pointers.values()];
    grip = places.length ? { point: pointOf(centre(...places)), spread: distance(...places), scale: scale() } : null;
  }

  function extend(place) {
    stroke.points.push(pointOf(place).map((side) => Math.round(10 * side) / 10));
    drawWet(stroke);
  }

  function finish() {
    if (stroke.tool !== "box") return onStroke(stroke);
    const [left, top, right, bottom] = cornersOf(stroke);
    if (Math.min(right - left, bottom - top) * scale() > SLIP) onBox([left, top, right, bottom]);
  }

  stage.onpointerdown = (event) => {
    if (sheet.hidden || isListOpen() || event.button > 1) return;
    const place = placeOf(event), isPlain = !pointers.size && event.button === 0;
    stage.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, place);
    takeHold();
    drawWet((stroke = null)); // A second finger turns a stroke into a pinch.
    pressed = isPlain && tool() === "select" && event.target === sheet ? place : null;
    if (!isPlain || tool() === "select") return;
    stroke = { tool: tool(), width: $("#size input").value / scale(), points: [] };
    extend(place);
  };
  stage.onpointermove = (event) => {
    if (!pointers.has(event.pointerId)) return;
    const places = [...pointers.set(event.pointerId, placeOf(event)).values()];
    if (stroke) return extend(places[0]);
    if (pressed && distance(pressed, places[0]) <= SLIP) return;
    pressed = null;
    show(grip.spread ? (grip.scale * distance(...places)) / grip.spread : scale(), centre(...places), grip.point);
  };
  stage.onpointerup = stage.onpointercancel = (event) => {
    if (!pointers.delete(event.pointerId)) return;
    if (event.type === "pointerup" && stroke) finish();
    if (event.type === "pointerup" && pressed) onClick(pointOf(pressed));
    drawWet((stroke = pressed = null));
    takeHold();
  };
  stage.addEventListener("wheel", (event) => {
    const before = scale();
    if (sheet.hidden) return;
    show(before * 2 ** (-event.deltaY / WHEEL), placeOf(event));
    if (scale() !== before || event.deltaY <= 0 || event.ctrlKey) event.preventDefault(); // Zoomed out, the page scrolls.
  }, { passive: false });
  stage.onkeydown = ({ key, ctrlKey, metaKey }) => {
    const factor = { "+": STEP, "=": STEP, "-": 1 / STEP }[key];
    if (factor && !ctrlKey && !metaKey) show(scale() * factor);
  };
}

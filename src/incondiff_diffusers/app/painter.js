// Runs once in Gradio's HTML component. The template in painter.html draws `props.value`, and this adds strokes to it.
// A stroke is in the pixels of the full photo, whatever the size of its preview on the screen.
let stroke = null;
const setStrokes = (strokes) => (props.value = { ...props.value, strokes });
const extend = (event) => {
  const toPhoto = element.querySelector("svg").getScreenCTM().inverse();
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(toPhoto);
  stroke.points.push([x, y].map((side) => Math.round(10 * side) / 10));
  const line = element.querySelector(".wet");
  line.setAttribute("stroke-width", stroke.width);
  line.setAttribute("points", [stroke.points[0], ...stroke.points].join(" "));
};
const dry = () => {
  stroke = null;
  element.querySelector(".wet")?.removeAttribute("points");
};

element.addEventListener("pointerdown", (event) => {
  const svg = event.target.closest("svg");
  if (!svg || event.button !== 0) return;
  if (!event.isPrimary) return dry(); // A second finger zooms.
  event.preventDefault();
  svg.setPointerCapture(event.pointerId);
  stroke = { width: element.querySelector("input").value / svg.getScreenCTM().a, points: [] };
  extend(event);
});
element.addEventListener("pointermove", (event) => stroke && extend(event));
element.addEventListener("pointercancel", dry);
element.addEventListener("pointerup", () => {
  if (stroke) setStrokes([...props.value.strokes, stroke]);
  dry();
});
element.addEventListener("click", ({ target }) => {
  if (target.name === "undo") setStrokes(props.value.strokes.slice(0, -1));
  if (target.name === "clear") setStrokes([]);
});
watch("value", dry);

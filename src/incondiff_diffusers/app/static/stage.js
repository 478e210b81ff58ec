// The photo with its marks. Points are in the pixels of the full photo, whatever its size on the screen.
import { $, address, make } from "./shared.js";

const sheet = $("#sheet"), stage = $("#stage"), svg = $("#sheet svg");
const HINTS = {
  select: "Click a thing to take it out, and again to keep it. To paint, choose the brush.",
  brush: "Paint over what should go. To scroll on a touch screen, use two fingers or choose Select.",
  eraser: "Rub out marks that should not be there.",
};
const tool = () => $("#tools :checked").value;
const isZoomed = () => $("#zoom").getAttribute("aria-pressed") === "true";
const stencils = new Map();
let shown;

function line({ width, points, erase }) {
  return make("polyline", { stroke: erase ? "black" : "white", "stroke-width": width, points: [points[0], ...points].join(" ") });
}

function stencil({ id, picture, box: [x, y, width, height] }) {
  const href = address(picture, `${id}.png`);
  if (!stencils.has(id)) stencils.set(id, Object.assign(new Image(), { src: href }));
  return make("image", { href, x, y, width, height, preserveAspectRatio: "none" });
}

function covers({ id, box: [left, top, width, height] }, [x, y]) {
  const image = stencils.get(id), pixel = new OffscreenCanvas(1, 1).getContext("2d");
  if (!image.naturalWidth) return x >= left && y >= top && x < left + width && y < top + height;
  pixel.drawImage(image, left - x, top - y, width, height);
  return pixel.getImageData(0, 0, 1, 1).data[3] > 0;
}

function setSource(image, source) {
  image.hidden = !source;
  if (source && image.getAttribute("src") !== source) image.src = source;
}

export function draw(state = shown) {
  const { photo, result, things, strokes } = (shown = state);
  [sheet.hidden, $("#stage .empty").hidden] = [!photo, Boolean(photo)];
  $("#hint").textContent = photo ? HINTS[tool()] : "";
  if (!photo) return;
  const [width, height] = photo.size, kind = isZoomed() ? "full.jpg" : "preview.jpg", share = +$("#compare input").value;
  sheet.style.setProperty("--ratio", width / height);
  sheet.style.setProperty("--full", `${width / devicePixelRatio}px`);
  sheet.classList.toggle("zoomed", isZoomed());
  sheet.classList.toggle("painting", tool() !== "select");
  svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
  setSource($("#after"), address(result?.id ?? photo.id, kind));
  setSource($("#before"), result && share && address(result.order.photo, kind));
  $("#before").style.clipPath = `inset(0 ${100 - share}% 0 0)`;
  setSource($("#map"), result?.invented != null && $("#seen input").checked && address(result.id, "map.png"));
  const masks = things.map(stencil);
  $("#marks").replaceChildren(...masks.filter((_, index) => things[index].taken), ...strokes.map(line));
  $("#frames").replaceChildren(...things.map(({ id, taken, box: [x, y, width, height] }) =>
    make("rect", { id: `frame-${id}`, class: taken ? "taken" : "", x, y, width, height })));
}

export function setUpStage({ onStroke, onThing, onPoint, isListOpen }) {
  let stroke = null, wet = null, closesList = false;
  const pointOf = ({ clientX, clientY }) => {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(svg.getScreenCTM().inverse());
    return [x, y].map((side) => Math.round(10 * side) / 10);
  };
  const dry = () => (wet?.remove(), (stroke = null));
  const extend = (event) => {
    stroke.points.push(pointOf(event));
    wet?.remove();
    $("#marks").append((wet = line(stroke)));
  };

  sheet.onpointerdown = (event) => {
    closesList = isListOpen();
    if (!event.isPrimary) return dry(); // A second finger scrolls or zooms.
    if (closesList || event.button !== 0 || tool() === "select") return;
    sheet.setPointerCapture(event.pointerId);
    stroke = { width: $("#size input").value / svg.getScreenCTM().a, points: [], erase: tool() === "eraser" };
    extend(event);
  };
  sheet.onpointermove = (event) => stroke && extend(event);
  sheet.onpointercancel = dry;
  sheet.onpointerup = () => {
    const finished = stroke;
    dry();
    if (finished) onStroke(finished);
  };
  sheet.onclick = (event) => {
    if (closesList || tool() !== "select") return;
    const point = pointOf(event), area = ({ box }) => box[2] * box[3];
    const [thing] = shown.things.filter((own) => covers(own, point)).sort((a, b) => area(a) - area(b));
    if (thing) onThing(thing);
    else onPoint(point);
  };

  $("#zoom").onclick = () => {
    $("#zoom").setAttribute("aria-pressed", !isZoomed());
    draw();
    // To the latest mark, which is what one wants to see from close by.
    const { things, strokes } = shown.strokes.length || shown.things.length ? shown : (shown.result?.marks ?? shown);
    const box = things.findLast((thing) => thing.taken)?.box, [width, height] = shown.photo.size;
    const [x, y] = strokes.at(-1)?.points[0] ?? (box ? [box[0] + box[2] / 2, box[1] + box[3] / 2] : [width / 2, height / 2]);
    stage.scrollTo(x / devicePixelRatio - stage.clientWidth / 2, y / devicePixelRatio - stage.clientHeight / 2);
  };
  for (const control of ["#tools", "#compare", "#seen"]) $(control).oninput = () => draw();
}

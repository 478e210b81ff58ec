// How large the photo is on the screen, and which part of it shows. At 100%, a pixel of the photo is one of the page.
import { $ } from "./shared.js";

const sheet = $("#sheet"), stage = $("#stage");
const MOST = 4;
let size = [1, 1], chosen = null, listener; // Without a chosen scale, the photo fits the stage.

function fit() {
  const { width, height } = stage.getBoundingClientRect();
  return Math.min(width / size[0], height / size[1]);
}

export const scale = () => chosen ?? fit();
export const isZoomed = () => chosen !== null;

function layOut() {
  [sheet.style.width, sheet.style.height] = size.map((side) => `${side * scale()}px`);
  stage.classList.toggle("zoomed", scale() > fit());
  stage.classList.toggle("magnified", scale() >= 2);
  $("#level").textContent = `${Math.round(100 * scale())}%`;
  $("#zoom").textContent = isZoomed() ? "Fit" : "100%";
}

export function setSize(photoSize) {
  if (photoSize !== size) [size, chosen] = [photoSize, null];
  layOut();
}

// From a place on the screen to the pixels of the full photo.
export function pointOf([x, y]) {
  const { left, top } = sheet.getBoundingClientRect();
  return [(x - left) / scale(), (y - top) / scale()];
}

function middle() {
  const { left, top, width, height } = stage.getBoundingClientRect();
  return [left + width / 2, top + height / 2];
}

// Shows the photo's `point` at this `place` on the screen, as far as its edges allow. A scale of null fits it.
export function show(wanted, place = middle(), point = pointOf(place)) {
  chosen = wanted && Math.min(Math.max(wanted, Math.min(fit(), 1)), Math.max(fit(), MOST));
  if (chosen === fit()) chosen = null;
  layOut();
  const there = pointOf(place);
  stage.scrollBy(...point.map((side, axis) => (side - there[axis]) * scale()));
  listener();
}

export function setUpZoom(onZoom) {
  listener = onZoom;
  new ResizeObserver(() => (layOut(), onZoom())).observe(stage);
}

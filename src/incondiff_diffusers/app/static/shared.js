// What the page's parts share: making elements, and writing into them.
export const $ = (selector) => document.querySelector(selector);

// Strings among the children become text, never markup.
export function make(tag, attributes = {}, ...children) {
  const isDrawn = ["polyline", "rect"].includes(tag);
  const element = isDrawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}

export function say(selector, lines) {
  const element = $(selector);
  if (element.textContent !== lines.join("")) element.replaceChildren(...lines.map((line) => make("p", {}, line)));
}

export function complain(selector, line) {
  $(selector).append(make("p", {}, line));
  $(selector).scrollIntoView({ block: "nearest" });
}

export const clearErrors = () => document.querySelectorAll(".errors").forEach((element) => element.replaceChildren());

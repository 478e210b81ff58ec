// What the page's parts share: elements, and the way to the server.
export const $ = (selector) => document.querySelector(selector);
export const address = (picture, name) => `pictures/${picture}/${name}`;

// Strings among the children become text, never markup.
export function make(tag, attributes = {}, ...children) {
  const isDrawn = ["image", "polyline", "rect"].includes(tag);
  const element = isDrawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on") || name === "checked") element[name] = value;
    else element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}

export function say(selector, lines) {
  const element = $(selector);
  if (element.textContent !== lines.join("")) element.replaceChildren(...lines.map((line) => make("p", {}, line)));
}

export function explain(error) {
  return error instanceof TypeError ? "The app does not answer. Start `incondiff app` again, and reload." : error.message;
}

export async function ask(path, options) {
  const response = await fetch(path, options);
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? "Something went wrong. The terminal that runs the app shows the cause.");
}

export async function runJob(job, order, signal, onStage) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(order), signal };
  const reader = (await ask(`jobs/${job}`, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { done, value } = await reader.read();
    if (done) throw new TypeError("The answer broke off.");
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const { stage, result, error } of lines.map((line) => JSON.parse(line))) {
      if (error) throw new Error(error);
      if (result) return result;
      onStage(stage);
    }
  }
}

// The box in which a class is typed or picked.
import { $, make } from "./shared.js";

export function setUpNames({ classes, presets, open }, onName) {
  const input = $("#name"), list = $("#suggestions");
  let matches = [], active = 0;

  function show() {
    const typed = input.value.trim().toLowerCase(), all = [...classes.slice(0, 2), ...Object.keys(presets), ...classes.slice(2)];
    const rank = (name) => (name === typed ? 0 : name.startsWith(typed) ? 1 : 2);
    matches = all.filter((name) => name.includes(typed)).sort((a, b) => rank(a) - rank(b));
    active = Math.min(active, Math.max(matches.length - 1, 0));
    list.replaceChildren(...matches.map((name, index) => make(
      "li",
      { id: `option-${index}`, role: "option", "aria-selected": index === active, onclick: () => pick(name) },
      name,
      ...(Object.hasOwn(presets, name) ? [make("small", {}, `All of: ${presets[name].join(", ")}`)] : []),
    )));
    toggle(matches.length > 0);
    input.setAttribute("aria-activedescendant", `option-${active}`);
  }

  function toggle(isOpen) {
    list.hidden = !isOpen;
    input.setAttribute("aria-expanded", isOpen);
  }

  function pick(name) {
    [input.value, active] = ["", 0];
    toggle(false);
    if (name) onName(name);
  }

  input.oninput = () => ((active = 0), show());
  input.onclick = show;
  input.onblur = () => toggle(false);
  list.onmousedown = (event) => event.preventDefault(); // The box keeps the focus.
  input.onkeydown = (event) => {
    if (event.key === "ArrowDown" || event.key === "ArrowUp") {
      event.preventDefault();
      active = list.hidden ? 0 : Math.max(active + (event.key === "ArrowDown" ? 1 : -1), 0);
      show();
      list.children[active]?.scrollIntoView({ block: "nearest" });
    }
    if (event.key === "Escape") toggle(false);
    // The server knows plurals and synonyms, and the classes of another model.
    if (event.key === "Enter") pick(list.hidden || (open && input.value && !active) ? input.value.trim() : matches[active]);
  };
  return () => !list.hidden;
}

// The previews from which the user picks the view that fills the marks.
import { cancel } from "./queue.js";
import { address } from "./server.js";
import { $, make } from "./shared.js";

const dialog = $("#chooser");
$("#dismiss").onclick = dialog.oncancel = cancel;

// Resolves to the index of the view that is picked.
export function choose(views, offers, signal) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    signal.onabort = () => (dialog.close(), reject(signal.reason));
    $("#chooser ul").replaceChildren(...views.map(({ id, name }, index) => {
      const offer = offers[index];
      if (!offer.used[id]) return make("li", {}, make("p", {}, offer.notes[0]));
      const onclick = () => (dialog.close(), resolve(index));
      return make(
        "li", {},
        make("img", { src: address(offer.id, "closeup.png"), alt: `The marked place, filled from ${name}` }),
        make("p", {}, name, make("small", {}, offer.invented === null ? "" : `Saw ${100 - offer.invented}% of it`)),
        make("button", { class: "primary", "aria-label": `Take it from this photo: ${name}`, onclick }, "Take it from this photo"),
      );
    }));
    dialog.showModal();
  });
}

// The actions that save results. They wait their turn, so they save what the page ends up showing.
import { address, ask, runJob } from "./server.js";
import { $, make } from "./shared.js";
import { hasNewMarks } from "./state.js";

const LAYERS = "layers";
export const LAYER_FORMATS = { "Layers: PSD": `${LAYERS}.psd`, "Layers: PSB": `${LAYERS}.psb`, "Layers: TIFF": `${LAYERS}.tif` };

// Whether there is work that no download holds.
export const isUnsaved = (state) => hasNewMarks(state) || Boolean(state.result && !sessionStorage.getItem(state.result.id));

async function save(path, name, { result }, { signal }) {
  const link = make("a", { href: URL.createObjectURL(await (await ask(path, { signal })).blob()), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  if (result) sessionStorage.setItem(result.id, "downloaded");
}

const wishes = () => ({ format: $("#format").value, isOwn: $("#format").selectedOptions[0].text.includes("own"), location: !$("#unplaced").checked });

export const download = ({ format, location } = wishes()) => ({
  label: "Download",
  needsPrevious: true,
  async work(state, job) {
    const { photo, result } = state, key = (result ?? photo).id, ending = format.replace(LAYERS, "");
    let file = `download?${new URLSearchParams({ ending, location })}`;
    if (format !== ending) {
      if (!result) throw new Error("There is no removal to take apart into layers.");
      ({ file } = await runJob("layers", { ...result.order, result: key, ending, location }, job));
    }
    await save(address(key, file), `${photo.stem}-filled${ending}`, state, job);
  },
});

export const downloadAll = ({ format, isOwn, location } = wishes()) => ({
  label: "Download all",
  needsPrevious: true,
  async work(state, job) {
    if (format.startsWith(LAYERS)) throw new Error("Layers are for one photo. Choose another format to download all.");
    const pictures = [state.result ?? state.photo, ...state.views.filter(({ isFilled }) => isFilled)];
    const query = new URLSearchParams([["location", location], ...pictures.map(({ id }) => ["keys", id])]);
    if (!isOwn) query.set("ending", format);
    await save(`archive?${query}`, `${state.photo.stem}-all-filled.zip`, state, job);
  },
});

// The way to the server. Addresses are relative, so each carries the token in the page's own.
const LOST = "The pictures in this tab that you did not download are gone; your own files are untouched.";
const STOPPED = `The app has stopped. ${LOST} Run “incondiff app”, and open the new address that it prints.`;
const RESTARTED = `The app was restarted. ${LOST} Open the new address that it printed in the terminal.`;
const FAILED = "Something went wrong. The terminal that runs the app shows the cause.";
// The browser keeps `history.state` through a reload.
export const page = history.state?.page ?? crypto.randomUUID();
const visit = crypto.randomUUID(), images = new Map();

export class Gone extends Error {}
export const address = (picture, name) => `pictures/${picture}/${name}`;

// An answer broke off. That also happens to one request alone, so the app is asked whether it is still there.
async function brokenOff() {
  const response = await fetch("choices", { cache: "no-store" }).catch(() => null);
  if (!response) throw new Gone(STOPPED);
  throw response.status === 403 ? new Gone(RESTARTED) : new Error(FAILED);
}

// The browser reports a broken connection as a TypeError, and a cancelled request otherwise.
function unreachable(error) {
  if (error instanceof TypeError) return brokenOff();
  throw error;
}

export async function ask(path, options) {
  const response = await fetch(path, options).catch(unreachable);
  if (response.ok) return response;
  if (response.status === 403) throw new Gone(RESTARTED);
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? FAILED);
}

export async function upload(file, signal) {
  // A file that cannot be read, such as a folder, would look like a broken connection.
  await file.slice(0, 1).arrayBuffer().catch(() => {
    throw new Error(`${file.name} cannot be read. Choose the photos themselves, not a folder.`);
  });
  return (await ask(`pictures?${new URLSearchParams({ name: file.name, page })}`, { method: "POST", body: file, signal })).json();
}

export async function runJob(job, order, { signal, onStage }) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(order), signal };
  const reader = (await ask(`jobs/${job}`, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { done, value } = await reader.read().catch(unreachable);
    if (done) return brokenOff();
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const { stage, result, error } of lines.map((line) => JSON.parse(line))) {
      if (error) throw new Error(error);
      if (result) return result;
      onStage(stage);
    }
  }
}

// The picture of a thing's outline or of the marks. It can be drawn once the patch is `loaded`.
export const imageOf = ({ id }) => images.get(id);

export function loaded(patch) {
  return images.has(patch.id) ? patch : new Promise((resolve, reject) => {
    const image = Object.assign(new Image(), { src: address(patch.picture, `${patch.id}.png`), alt: "", draggable: false });
    image.onload = () => (images.set(patch.id, image), resolve(patch));
    image.onerror = () => ask(image.src).then(() => reject(new Error("The browser could not draw the marks.")), reject);
  });
}

// Resolves to whether the server still has this page's pictures.
export const open = async () => (await ask(`pages/${page}/open?visit=${visit}`, { method: "POST" })).json();

// A page that the browser only puts aside may come back.
addEventListener("pagehide", (event) => event.persisted || navigator.sendBeacon(`pages/${page}/close?visit=${visit}`));

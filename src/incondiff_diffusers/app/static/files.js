// The actions that bring pictures into the page, and take them away.
import { isUnsaved } from "./downloads.js";
import { Gone, runJob, upload } from "./server.js";
import { complain } from "./shared.js";
import { FRESH, needsViews } from "./state.js";

const ids = (pictures) => pictures.map(({ id }) => id);
const frameOf = async (clip, frame, job) => ({ ...(await runJob("frame", { photo: clip.id, clip: clip.id, frame }, job)), clip });

async function withClip({ photo, views }, clip, job) {
  if (!photo) throw new Error(`Add your photo first, so that the frames of ${clip.name} can be chosen for it.`);
  const chosen = (await runJob("views", { photo: photo.id, views: ids(views), clip: clip.id }, job)).views;
  if (!chosen.length) complain("#views .errors", `No frame of ${clip.name} adds another view of your photo.`);
  return [...views, ...chosen];
}

// Of the earlier views, a photo that comes alone keeps those that show its place. One that brings its own keeps none.
async function withPhoto(state, picture, isAlone, job) {
  const photo = picture.size ? picture : await frameOf(picture.clip, 0, job);
  let views = !state.photo || (isAlone && !photo.clip) ? state.views : [];
  if (state.photo && views.length) {
    const matching = (await runJob("match", { photo: photo.id, views: ids(views) }, job)).views;
    views = views.filter(({ id }) => matching.includes(id));
  }
  if (photo.clip && (isAlone || !picture.size)) views = await withClip({ photo, views }, photo.clip, job);
  return { ...FRESH, photo, views };
}

function confirmLeaving(state) {
  if (isUnsaved(state) && !confirm(`Start afresh? Your work on ${state.photo.name} has not been downloaded.`)) throw new Declined();
}

class Declined extends Error {
  message = "Your photo was kept.";
}

// With `hasPhoto`, the first file is the photo. All others are views. A file that is refused does not stop the rest.
export const addFiles = (files, hasPhoto, mostViews) => ({
  label: `Add ${files.length > 1 ? `${files.length} photos` : files[0].name}`,
  async work(state, job) {
    let next = state;
    for (const [index, file] of files.entries()) {
      const isPhoto = hasPhoto && !index, errors = isPhoto ? "#photo .errors" : "#views .errors";
      try {
        if (!isPhoto && next.views.length >= mostViews) throw new Error(`${file.name} was not added: ${mostViews} is the most.`);
        job.onStage(`Reading ${file.name}`);
        const picture = await upload(file, job.signal);
        picture.notes.forEach((note) => complain(errors, note));
        if (isPhoto) confirmLeaving(state);
        if (isPhoto) next = await withPhoto(state, picture, files.length === 1, job);
        else next = { ...next, views: picture.size ? [...next.views, picture] : await withClip(next, picture.clip, job) };
        if (isPhoto && state.photo) this.done = () => `Replaced ${state.photo.name}. Undo brings it back.`;
      } catch (error) {
        if (job.signal.aborted || error instanceof Gone) throw error;
        if (error instanceof Declined) return (this.done = () => error.message), {};
        complain(errors, error.message);
      }
    }
    return next;
  },
});

// Another frame of the clip becomes the photo, and the clip's views are chosen again for it.
export const pickFrame = (frame) => ({
  label: "Pick a frame",
  reframes: true,
  reveals: true,
  errors: "#photo .errors",
  async work(state, job) {
    confirmLeaving(state);
    const { clip } = state.photo, photo = await frameOf(clip, frame, job);
    const others = state.views.filter(({ source }) => source !== clip.id);
    return { ...FRESH, photo, views: await withClip({ photo, views: others }, clip, job) };
  },
});

export const dropView = ({ id, name }) => ({
  label: `Take away ${name}`,
  change(state) {
    const views = state.views.filter((view) => view.id !== id);
    return { views, names: views.length ? state.names : state.names.filter((own) => !needsViews(own)) };
  },
});

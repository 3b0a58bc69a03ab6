// Images that go with the next message: chosen, pasted, or dropped on the window.

import { fill, h } from "../lib/dom.js";
import { iconButton, toast } from "../lib/widgets.js";
import { picture } from "./items.js";

const TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const MAX_MB = 5;

function encoded(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () =>
      resolve({ type: "image", media_type: file.type, data: reader.result.split(",")[1] });
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

export function attachments(input, draft, signal) {
  const element = h(".attachments");
  let images = [];
  let settled = draft.images().then(show, reportError);
  const remove = (gone) => change((all) => all.filter((one) => !gone.includes(one)));

  function show(changed) {
    images = changed;
    fill(
      element,
      images.map((image) =>
        h(
          "div",
          {},
          picture(image),
          iconButton("close", "Remove image", () => remove([image])),
        ),
      ),
    );
  }

  /** One change at a time, each from the images that the last one left. */
  function change(changed) {
    const step = settled.then(async () => {
      const wanted = changed(images);
      await draft.keepImages(wanted);
      show(wanted);
    });
    settled = step.catch(() => {});
    return step;
  }

  async function add(files) {
    for (const file of [...files]) {
      if (TYPES.includes(file.type) && file.size <= MAX_MB * 2 ** 20) {
        const image = await encoded(file);
        await change((all) => [...all, image]);
      } else {
        toast(
          `${file.name} was not attached. Use a PNG, JPEG, GIF or WebP of up to ${MAX_MB} MB.`,
          "warning",
        );
      }
    }
  }

  const chooser = h("input", { type: "file", accept: TYPES.join(), multiple: true });
  chooser.addEventListener("change", () => add(chooser.files).then(() => (chooser.value = "")));
  input.addEventListener("paste", (event) => add(event.clipboardData.files));
  addEventListener("drop", (event) => add(event.dataTransfer.files), { signal });
  const button = iconButton("image", "Attach an image", () => chooser.click());
  return { element, button, all: () => images, remove };
}

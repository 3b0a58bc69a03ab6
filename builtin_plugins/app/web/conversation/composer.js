// The message box and the controls below it.

import { api } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { button, select } from "../lib/widgets.js";
import { attachments } from "./attachments.js";
import { completion } from "./completion.js";
import { draftOf } from "./draft.js";

// As the server tells a command from a path.
const COMMAND = /^\/[\w:.-]+(\s|$)/;
const MODES = [
  ["work", "Work"],
  ["plan", "Plan"],
  ["ask", "Ask before edits"],
];
const LEVELS = [
  ["default", "Asks when needed"],
  ["yolo", "Yolo: never asks"],
];

/** The buttons that say, and change, the conversation's model, mode and autonomy. */
function setupControls({ path, feed, run }) {
  const element = h(".setup");
  async function change({ target }) {
    const autonomy = target.value;
    // Yolo may be declined or refused, so the control shows only what the server reports.
    target.value = feed.get("setup").autonomy === "default" ? "default" : "yolo";
    await api("PATCH", path, { autonomy });
  }
  feed.on("setup", ({ model, autonomy, mode, modes }) => {
    const levels = autonomy === "unconfined" ? [LEVELS[0], ["yolo", "Yolo, unconfined"]] : LEVELS;
    const isYolo = autonomy !== "default";
    fill(
      element,
      button(
        h("span.truncate", {}, model || "Choose a model"),
        () => run("/model"),
        ".quiet.small",
        { title: "Change the model" },
      ),
      select(
        {
          "aria-label": "Mode",
          title: `${modes[mode]} (Alt+P)`,
          "data-tone": mode === "work" ? null : "accent",
          onchange: ({ target }) => api("PATCH", path, { mode: target.value }),
        },
        MODES,
        mode,
      ),
      select(
        { "aria-label": "Autonomy", "data-tone": isYolo ? "warning" : null, onchange: change },
        levels,
        isYolo ? "yolo" : "default",
      ),
    );
  });
  return element;
}

export function composer(conversation, isNew) {
  const { path, feed, run, signal } = conversation;
  const draft = draftOf(conversation, isNew);
  const input = h("textarea", { rows: 1, "aria-label": "Message" }, draft.text);
  const commands = completion(input, path);
  const images = attachments(input, draft, signal);
  const sending = new WeakSet();
  const stop = () => api("POST", `${path}/stop`);
  const stopButton = button([icon("stop"), "Stop"], stop, ".small.stop", { title: "Stop (Esc)" });

  function write(text) {
    input.value = text;
    input.dispatchEvent(new Event("input"));
    input.focus();
  }

  async function send() {
    const text = input.value;
    // A command leaves the images for the next message, and a second Enter finds them gone.
    const sent = COMMAND.test(text.trim()) ? [] : images.all().filter((one) => !sending.has(one));
    if (!(text.trim() || sent.length)) return;
    if (text.trim() === "/help") return write("/");
    write("");
    for (const image of sent) sending.add(image);
    try {
      await run(text, sent);
    } catch (error) {
      for (const image of sent) sending.delete(image);
      write([text, input.value].filter(Boolean).join("\n"));
      throw error;
    }
    if (sent.length) await images.remove(sent);
  }

  function showActivity(activity) {
    stopButton.hidden = !activity;
    input.placeholder = activity ? "Add to the running task…" : "Ask CLIO, or type / for commands";
  }

  input.addEventListener("input", () => draft.keepText(input.value));
  input.addEventListener("keydown", (event) => {
    if (event.isComposing) return;
    if (commands.takes(event)) {
      event.preventDefault();
    } else if (event.key === "Enter" && !event.shiftKey) {
      event.preventDefault();
      send();
    } else if (event.altKey && event.code === "KeyP") {
      event.preventDefault();
      const at = MODES.findIndex(([mode]) => mode === feed.get("setup").mode);
      api("PATCH", path, { mode: MODES[(at + 1) % MODES.length][0] });
    } else if (event.key === "Escape" && feed.get("activity")) {
      stop();
    }
  });
  feed.on("activity", showActivity);
  showActivity(null);

  const sendButton = h(
    "button.button.primary.square",
    { "aria-label": "Send", title: "Send (Enter)", onclick: send },
    icon("send"),
  );
  const element = h(
    ".composer",
    {},
    commands.element,
    images.element,
    input,
    h(".controls", {}, images.button, setupControls(conversation), stopButton, sendButton),
  );
  return { element, write, focus: () => input.focus() };
}

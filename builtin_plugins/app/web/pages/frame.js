// What the pages outside a conversation have in common.

import { api, appFeed } from "../lib/api.js";
import { h } from "../lib/dom.js";

// What another process does sends us no events.
const POLL_SECONDS = 3;

/** Draw what `load` gives, and again whenever it changes. Returns what asks for it at once. */
export async function follow(list, signal, load, draw) {
  let shown;
  async function show() {
    const found = await load();
    if (JSON.stringify(found) === shown) return;
    shown = JSON.stringify(found);
    draw(found);
  }
  await show();
  const refresh = appFeed.whenStale(list, show, signal);
  const timer = setInterval(() => document.hidden || refresh(), POLL_SECONDS * 1000);
  signal.addEventListener("abort", () => clearInterval(timer));
  return refresh;
}

export function pageFrame(title, actions, ...content) {
  return h(
    ".sheet",
    {},
    h("header.bar", {}, h("h1.truncate", {}, title), actions),
    h(".scroller", {}, h(".wide", {}, content)),
  );
}

export function block(title, text, ...content) {
  return h(
    "section.block",
    { "aria-label": title },
    h("h2", {}, title),
    text && h("p.muted", {}, text),
    content,
  );
}

export const crumb = (label, href, here) => [
  h("a", { href }, label),
  h("span.muted", {}, " / "),
  here,
];

/** A plugin's view needs a session: that of the window's last conversation, or an empty one. */
export async function sessionPath() {
  const resume = sessionStorage.getItem("conversation");
  const { id } = await api("POST", "/sessions", { resume, or_new: true });
  sessionStorage.setItem("conversation", id);
  return `/sessions/${id}`;
}

/** An empty number field stands for no limit. */
export const numberOrNull = (text) => (text === "" ? null : Number(text));
/** A comma within braces, as in `*.{py,c}`, belongs to its entry. */
export function commaList(text) {
  const parts = [""];
  let depth = 0;
  for (const character of text) {
    depth = Math.max(depth + (character === "{") - (character === "}"), 0);
    if (character === "," && !depth) parts.push("");
    else parts[parts.length - 1] += character;
  }
  return parts.map((part) => part.trim()).filter(Boolean);
}

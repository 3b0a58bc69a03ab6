// The items of a transcript.

import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { badge, button, notice } from "../lib/widgets.js";
import { diff, diffCounts } from "../views/diff.js";
import { markdown } from "../views/markdown.js";
import { viewCard } from "../views/view.js";

const STATES = { waiting: "Waiting to be read", unsent: "Not sent" };
const TROUBLE = {
  failed: "error",
  blocked: "error",
  denied: "warning",
  stopped: "warning",
  not_run: "warning",
  unknown: "warning",
};
const SHORT_DIFF_LINES = 40;

export const picture = ({ media_type, data }) =>
  h("img.picture", { src: `data:${media_type};base64,${data}`, alt: "Attached image" });

/** Details that stay as the user left them when their item is drawn again. */
function fold(kind, old, isOpenAtFirst, summary, body) {
  const before = old?.matches("details") ? old : old?.querySelector("details");
  const chosen = before?.dataset.chosen;
  const open = chosen ? chosen === "open" : isOpenAtFirst;
  const onclick = () => (details.dataset.chosen = details.open ? "closed" : "open");
  // The body of a closed one is drawn only if it opens, which keeps long conversations light.
  const ontoggle = () => details.children.length === 1 && details.append(body());
  const details = h(
    `details.${kind}`,
    { open, "data-chosen": chosen, ontoggle },
    h("summary", { onclick }, summary),
    open && body(),
  );
  return details;
}

function statusMark(status) {
  if (status === "done") return icon("check");
  return TROUBLE[status]
    ? icon("warning")
    : h("span.spinner", { role: "img", "aria-label": status });
}

/** Output follows its end, but stands still while the user has scrolled back or selected in it. */
function outputBox(text) {
  const words = h("span", {}, text);
  const box = h("pre.output", { tabindex: 0, onscroll: () => box.show(text) }, words);
  // Its lines are laid out from the end, where scrollTop is 0.
  box.isBeingRead = () =>
    box.scrollTop < -1 || (!getSelection().isCollapsed && box.contains(getSelection().anchorNode));
  box.show = (latest) => {
    text = latest;
    if (!box.isBeingRead() && words.textContent !== text) words.textContent = text;
  };
  box.addEventListener("click", () => setTimeout(() => box.show(text)));
  return box;
}

export function drawCall(call, old, isQuiet = false) {
  const box = old?.querySelector(".output");
  if (box && call.status === "running") {
    box.show(call.output);
    return old;
  }
  const isBeingRead = box?.isBeingRead();
  if (isBeingRead) {
    box.show(call.output);
    old.dataset.chosen = "open";
    // It is about to be moved into the new element, which would reset this.
    const { scrollTop } = box;
    queueMicrotask(() => (box.scrollTop = scrollTop));
  }
  const isLive = call.status === "running" && call.output !== "";
  const hasShortDiff = call.diff !== "" && call.diff.split("\n").length < SHORT_DIFF_LINES;
  const summary = [
    h("span.status", { "data-tone": TROUBLE[call.status] ?? "positive" }, statusMark(call.status)),
    h("strong", {}, call.name),
    h("code.truncate", { title: call.summary }, call.summary),
    call.lines && diffCounts(...call.lines),
    TROUBLE[call.status] && badge(words(call.status), TROUBLE[call.status]),
    call.seconds >= 1 && h("span.muted", {}, `${call.seconds.toFixed(1)} s`),
  ];
  const body = () =>
    h(
      ".body",
      {},
      call.diff ? diff(call.diff) : isBeingRead ? box : call.output && outputBox(call.output),
      call.broke && notice(call.broke, "warning"),
      call.images.map(picture),
      h("details.arguments", {}, h("summary", {}, "Arguments"), h("pre", {}, call.arguments)),
    );
  return fold(
    "call",
    old,
    !isQuiet && (isLive || hasShortDiff || call.status === "blocked"),
    summary,
    body,
  );
}

function takeBack(text, { path, respond }) {
  const withdraw = () => api("POST", `${path}/withdraw`, { text });
  return h(
    ".row",
    {},
    button("Edit", () => withdraw().then(() => respond({ fill: text })), ".quiet.small"),
    button("Withdraw", withdraw, ".quiet.small"),
  );
}

export function drawItem(item, old, place) {
  switch (item.kind) {
    case "user":
      return h(
        "article.said",
        { "aria-label": "You", "data-state": item.state },
        h(".bubble", {}, item.text, item.images.map(picture)),
        STATES[item.state] && h("small", {}, STATES[item.state]),
        item.state === "waiting" && takeBack(item.text, place),
      );
    case "answer":
      return h(
        "article.answer",
        { "aria-label": "CLIO" },
        item.thinking && fold("thinking", old, false, "Thinking", () => h("p", {}, item.thinking)),
        markdown(item.body.tree),
      );
    case "call":
      return drawCall(item, old);
    case "card":
      return viewCard(item.view, place);
    default:
      return notice(item.text, item.level);
  }
}

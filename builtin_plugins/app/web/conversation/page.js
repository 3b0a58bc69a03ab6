// A conversation: its transcript, the views around it, the composer and the side panel.

import { api, appFeed, Feed } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { mirror } from "../lib/mirror.js";
import { button, toast } from "../lib/widgets.js";
import { sidePanel } from "../panel/panel.js";
import { questionCard } from "../views/question.js";
import { openPanel, viewBody, viewCard } from "../views/view.js";
import { composer } from "./composer.js";
import { transcript } from "./transcript.js";

const NOT_OPEN = 4404;

/** Put each view that isn't a card in its slot, and return the slots' elements. */
function slotsFor(conversation, panel) {
  const [top, above, below] = [h(".slot.top"), h(".slot.above"), h(".slot.below")];
  const parents = {
    header: top,
    board: top,
    band: above,
    dock: above,
    status: below,
    footer: below,
    dashboard: panel.views,
    island: panel.views,
    rail: panel.views,
  };
  mirror(
    conversation.feed,
    "view",
    (view) => parents[view.slot],
    (view) => (parents[view.slot] === below ? viewBody : viewCard)(view, conversation),
  );
  conversation.feed.on("view", (view) => {
    if (view?.slot === "toast") toast(viewBody(view, conversation));
    if (view?.slot === "panel") conversation.respond({ view });
  });
  return { top, above, below };
}

function headerOf({ feed, run }, panel) {
  const title = h("h1.truncate", {}, "New conversation");
  feed.on("title", (text) => (title.textContent = text ?? "New conversation"));
  return h(
    "header.bar",
    {},
    title,
    button([icon("diff"), "Changes"], () => run("/diff"), ".quiet", {
      title: "What has changed in the files",
    }),
    button([icon("rewind"), "Rewind"], () => run("/rewind"), ".quiet", {
      title: "Go back to a snapshot",
    }),
    panel.toggle,
  );
}

export async function conversationPage(wanted, signal) {
  const opening = { resume: wanted || null, or_new: true };
  const { id, title, missing } = await api("POST", "/sessions", opening);
  if (signal.aborted) return null;
  if (missing) toast("That conversation is gone, so this is a new one.", "warning");
  history.replaceState(null, "", `#/conversation/${id}`);
  sessionStorage.setItem("conversation", id);
  appFeed.markStale("sessions");
  const path = `/sessions/${id}`;
  const feed = new Feed(`${path}/feed?latest`, signal);
  const conversation = { path, feed, signal, run, respond };
  let openDialog;

  async function run(text, images = []) {
    log.toEnd();
    respond(await api("POST", `${path}/messages`, { text, images }));
  }

  function respond({ text, view, fill, switch_to, copy }) {
    if (signal.aborted) return;
    if (view) {
      openDialog?.close();
      openDialog = openPanel(view, text, conversation);
    }
    if (copy != null)
      navigator.clipboard.writeText(copy).catch(() => toast("The browser refused to copy.", "error"));
    if (fill != null) input.write(fill);
    if (switch_to != null) location.hash = `#/conversation/${switch_to}`;
  }

  function openLink(event) {
    const link = event.target.closest("a.web");
    if (!link) return;
    event.preventDefault();
    if (event.shiftKey || event.ctrlKey || event.metaKey || event.altKey)
      window.open(link.href, "_blank", "noreferrer");
    else panel.browse(link.href);
  }

  function leave() {
    sessionStorage.removeItem("conversation");
    location.hash = "#/conversation/";
  }

  const panel = sidePanel(conversation);
  const input = composer(conversation, !title);
  const slots = slotsFor(conversation, panel);
  const log = transcript(conversation, input.write);
  const questions = h(".questions", { "aria-live": "assertive" });
  mirror(feed, "question", () => questions, questionCard);
  feed.on("question", (question) => {
    // The button that answered it took the keyboard away with it.
    if (!question && document.activeElement === document.body) input.focus();
  });
  feed.on("closed", leave);
  addEventListener("beforeunload", (event) => feed.get("closing") && event.preventDefault(), {
    signal,
  });
  feed.on("connection", ({ code }) => code === NOT_OPEN && leave());
  document.addEventListener("click", openLink, { signal });
  signal.addEventListener("abort", () => openDialog?.close());
  requestAnimationFrame(input.focus);

  return h(
    ".conversation",
    {},
    h(
      ".talk",
      {},
      headerOf(conversation, panel),
      slots.top,
      log.element,
      h(".column.foot", {}, slots.above, questions, input.element, slots.below),
    ),
    panel.element,
  );
}

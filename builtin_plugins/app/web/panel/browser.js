// The Browser tab: the pages of a conversation and its workers.

import { api } from "../lib/api.js";
import { fill, h, refill } from "../lib/dom.js";
import { button, empty, iconButton, notice } from "../lib/widgets.js";
import { pageView } from "./page.js";

export const pageName = (page) =>
  page.title || (page.url !== "about:blank" && page.url) || "New tab";

export function browserTab({ path, feed, signal }, reveal) {
  const [strip, warnings, body] = [h(".strip"), h(".stack.warnings"), h("div")];
  const known = new Set();
  let isShown = false;
  let isLoaded = false;
  let opening = 0;
  let chosen, view, leaving;

  async function open(address = "") {
    reveal();
    opening += 1;
    try {
      choose(await api("POST", `${path}/pages`, { address }));
    } finally {
      opening -= 1;
    }
  }

  function choose(page) {
    chosen = page.id;
    draw();
  }

  /** Show the newest page that a plugin opened, such as a notebook. */
  function showPlugins() {
    const page = feed.all("page").findLast(({ opened_by }) => opened_by === "plugin");
    reveal();
    if (page) choose(page);
  }

  function tab(page, isChosen) {
    return h(
      ".page-tab",
      { "aria-current": isChosen },
      h("button.truncate", { title: page.url, onclick: () => choose(page) }, pageName(page)),
      iconButton("close", `Close ${pageName(page)}`, () => api("DELETE", `/pages/${page.id}`)),
    );
  }

  function draw() {
    const pages = feed.all("page");
    const page =
      isShown && !document.hidden
        ? (pages.find(({ id }) => id === chosen) ?? pages.at(-1))
        : undefined;
    refill(
      strip,
      pages.map((one) => tab(one, one === page)),
      pages.length > 0 && iconButton("plus", "New tab", () => open()),
    );
    if (page?.id !== view?.id || !body.firstChild) {
      // Only a page in view has a socket, and with it a claim to control.
      leaving?.abort();
      leaving = new AbortController();
      view = page && pageView(page.id, AbortSignal.any([signal, leaving.signal]));
      fill(
        body,
        view?.element ??
          empty(
            "globe",
            "No pages are open",
            "Pages that CLIO opens appear here, live. You can click, type and sign in on them.",
            button("Open a page", () => open()),
          ),
      );
    }
    view?.update(page);
  }

  async function setShown(isInView) {
    isShown = isInView;
    draw();
    if (isShown)
      fill(
        warnings,
        (await api("GET", "/browser")).warnings.map((text) => notice(text, "warning")),
      );
  }

  feed.on("page", (page) => {
    // What the user opens in one window must not be shown first, and so controlled, by another.
    const isForHere = page?.opened_by !== "user" || opening > 0 || view?.isInControl();
    if (page && !known.has(page.id) && isLoaded && isForHere) {
      chosen = page.id;
      reveal();
    }
    known.add(page?.id);
    draw();
  });
  feed.on("settled", () => (isLoaded = true));
  document.addEventListener("visibilitychange", draw, { signal });
  return { element: h(".browser", {}, strip, body, warnings), setShown, open, showPlugins };
}

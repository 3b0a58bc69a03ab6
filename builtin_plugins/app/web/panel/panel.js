// The side panel of a conversation.

import { arrowKeys, h } from "../lib/dom.js";
import { preference, savePreference } from "../lib/preferences.js";
import { iconButton } from "../lib/widgets.js";
import { agentTab } from "./agent.js";
import { browserTab } from "./browser.js";
import { workTab } from "./work.js";

const WIDTH_STEP = 40;

function resizer(panel) {
  const resize = (width) => {
    panel.classList.remove("widened");
    panel.style.width = `${width}px`;
    savePreference("panel-width", Math.round(width));
  };
  const handle = h(".resizer", {
    role: "separator",
    tabindex: 0,
    "aria-label": "Width of the side panel",
    "aria-orientation": "vertical",
  });
  handle.addEventListener("pointerdown", (event) => {
    event.preventDefault();
    handle.setPointerCapture(event.pointerId);
  });
  handle.addEventListener(
    "pointermove",
    (event) => handle.hasPointerCapture(event.pointerId) && resize(innerWidth - event.clientX),
  );
  handle.addEventListener("keydown", ({ key }) => {
    const step = { ArrowLeft: WIDTH_STEP, ArrowRight: -WIDTH_STEP }[key];
    if (step) resize(panel.offsetWidth + step);
  });
  if (preference("panel-width")) resize(preference("panel-width"));
  return handle;
}

export function sidePanel(conversation) {
  const views = h(".stack");
  const browser = browserTab(conversation, () => show("Browser"));
  // Each tab has an `element`, and `setShown` to tell it whether it is in view.
  const tabs = {
    Browser: browser,
    Work: workTab(conversation),
    Agent: agentTab(conversation, browser.showPlugins),
    Views: { element: views },
  };
  const buttons = Object.keys(tabs).map((name) =>
    h("button", { role: "tab", onclick: () => show(name) }, name),
  );
  const toggle = iconButton("panel", "Side panel", () =>
    show(element.hidden ? last || usual() : ""),
  );
  const widen = iconButton(
    "widen",
    "Widen the side panel",
    () => (widen.ariaPressed = element.classList.toggle("widened")),
  );
  widen.classList.add("widen");
  const element = h(
    "aside.panel",
    { "aria-label": "Side panel" },
    h(
      "header.bar",
      {},
      h(".tabs", { role: "tablist", onkeydown: arrowKeys("button") }, buttons),
      widen,
      iconButton("close", "Close the side panel", close),
    ),
    Object.entries(tabs).map(([name, tab]) =>
      h(".tab-body", { role: "tabpanel", "aria-label": name }, tab.element),
    ),
  );
  const usual = () => (conversation.feed.all("page").length ? "Browser" : "Work");
  let last = "";

  function close() {
    show("");
    toggle.focus();
  }

  function show(wanted) {
    last = wanted || last;
    sessionStorage.setItem("panel", wanted === "Views" ? "" : wanted);
    element.hidden = !wanted;
    toggle.ariaExpanded = Boolean(wanted);
    Object.entries(tabs).forEach(([name, tab], place) => {
      const isWanted = name === wanted;
      const wasShown = buttons[place].ariaSelected === "true";
      buttons[place].ariaSelected = isWanted;
      tab.element.parentNode.hidden = !isWanted;
      if (isWanted !== wasShown) tab.setShown?.(isWanted);
    });
  }

  const viewsButton = Object.assign(buttons.at(-1), { hidden: true });
  conversation.feed.on("settled", () => {
    const hasViews = views.hasChildNodes();
    if (hasViews === !viewsButton.hidden) return;
    viewsButton.hidden = !hasViews;
    if (hasViews && element.hidden) show("Views");
    if (!hasViews && last === "Views") {
      last = "";
      show("");
    }
  });
  element.append(resizer(element));
  show(sessionStorage.getItem("panel") ?? "");
  return { element, toggle, views, browse: browser.open };
}

// The controls and states that every page uses.

import { fill, h } from "./dom.js";
import { icon } from "./icons.js";

const TOAST_SECONDS = 8;
export const toasts = h(".toasts", { popover: "manual", role: "status" });

export function toast(content, tone = "info") {
  const note = h(
    ".toast",
    { "data-tone": tone },
    h("div", {}, content),
    iconButton("close", "Dismiss", () => note.remove()),
  );
  [...toasts.children].find((old) => old.textContent === note.textContent)?.remove();
  toasts.append(note);
  // Showing it anew puts it above a dialog that has opened since.
  toasts.hidePopover();
  toasts.showPopover();
  setTimeout(() => note.remove(), TOAST_SECONDS * 1000 * (tone === "error" ? 2 : 1));
}

/** A listener that ignores its control until it is done. A failure becomes a toast. */
function oneAtATime(work) {
  return async (event) => {
    const control = event.currentTarget;
    if (control.ariaBusy) return;
    control.ariaBusy = "true";
    try {
      await work(event);
    } finally {
      control.ariaBusy = null;
    }
  };
}

export function button(label, onclick, kind = "", attributes = {}) {
  return h(
    `button.button${kind}`,
    { type: "button", onclick: oneAtATime(onclick), ...attributes },
    label,
  );
}

export function iconButton(name, label, onclick) {
  return button(icon(name), onclick, ".quiet.square", { "aria-label": label, title: label });
}

/** A form whose failure shows beside its buttons, with all that was typed left in place. */
export function form(name, submit, fields, buttons) {
  const problem = h("div");
  const send = oneAtATime(async (event) => {
    fill(problem);
    try {
      await submit(new FormData(event.target));
    } catch (error) {
      fill(problem, notice(error.message, "error"));
    }
  });
  function onsubmit(event) {
    event.preventDefault();
    send(event);
  }
  return h(
    "form.form",
    { "aria-label": name, onsubmit, oninput: () => fill(problem) },
    fields,
    problem,
    h(".actions", {}, buttons),
  );
}

export const submitButton = (label) => h("button.button.primary", {}, label);

export function field(label, control, help) {
  control.ariaLabel = label;
  return h("label.field", {}, h("span.label", {}, label), control, help && h("small", {}, help));
}

export function checkbox(label, attributes, help) {
  const input = h("input", { type: "checkbox", "aria-label": label, ...attributes });
  return h("label.check", {}, input, h("span", {}, label, help && h("small", {}, help)));
}

/** `options` are values, or pairs of a value and its label. */
export function select(attributes, options, chosen) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  return h(
    "select",
    attributes,
    pairs.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );
}

export const badge = (text, tone) => h("span.badge", { "data-tone": tone }, text);

export function notice(text, tone = "info") {
  return h(".notice", { "data-tone": tone, role: tone === "error" ? "alert" : null }, text);
}

export function empty(picture, title, text, ...more) {
  return h(".empty", {}, icon(picture), h("h2", {}, title), h("p", {}, text), more);
}

export const pairs = (rows) =>
  h(
    "dl.pairs",
    {},
    rows.map(([label, value]) => [h("dt", {}, label), h("dd", {}, value)]),
  );

export function table(columns, rows) {
  const head = h(
    "tr",
    {},
    columns.map((column) => h("th", { scope: "col" }, column)),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      {},
      row.map((cell) => h("td", {}, cell)),
    ),
  );
  return h(".table", {}, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}

export function openDialog(title, meta, ...content) {
  const heading = h("div", {}, h("h2", {}, title), meta && h("p.muted", {}, meta));
  const dialog = h(
    "dialog",
    { "aria-label": title, onclose: () => dialog.remove() },
    h(
      "header",
      {},
      heading,
      iconButton("close", "Close", () => dialog.close()),
    ),
    h(".content", {}, content),
  );
  document.body.append(dialog);
  dialog.showModal();
  dialog.querySelector(".content :is(input, textarea, button)")?.focus();
  return dialog;
}

export function confirmed(title, text, verb) {
  return new Promise((resolve) => {
    const dialog = openDialog(
      title,
      "",
      h("p", {}, text),
      h(
        ".actions",
        {},
        button("Cancel", () => dialog.close()),
        button(verb, () => dialog.close("yes"), ".primary"),
      ),
    );
    dialog.classList.add("narrow");
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"));
  });
}

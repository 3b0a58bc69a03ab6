// Approval cards and forms. Neither takes the keyboard, so typing can't answer one by accident.

import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { button, checkbox, form, submitButton } from "../lib/widgets.js";
import { drawNode } from "./nodes.js";

const NO_ACTIONS = { act() {}, detail: async () => ({ t: "spacer" }) };

function approvalButtons([choice], answer) {
  // The second half of a double click may land on the next card, which nobody has read yet.
  const choose = (value) => (event) => event.detail < 2 && answer({ [choice.id]: [value] });
  return h(
    ".actions",
    {},
    choice.options.map(({ value, label, detail }, place) =>
      button(label, choose(value), place ? "" : ".primary", { title: detail || null }),
    ),
  );
}

function drawField({ id, label, kind, options, help, initial, allows_other }) {
  const type = kind === "multi" ? "checkbox" : "radio";
  const isChosen = (value, place) =>
    initial.length ? initial.includes(value) : type === "radio" && !place;
  const own =
    kind === "text"
      ? h("textarea", { name: `own:${id}`, rows: 2, "aria-label": label }, initial[0])
      : allows_other &&
        h("input", {
          name: `own:${id}`,
          "aria-label": "Something else",
          placeholder: "Something else…",
        });
  return h(
    "fieldset",
    {},
    h("legend", {}, label),
    help && h("small", {}, help),
    options.map(({ value, label, detail }, place) =>
      checkbox(
        label,
        { type, name: `option:${id}`, value, checked: isChosen(value, place) },
        detail,
      ),
    ),
    own,
  );
}

function valuesOf(fields, data) {
  const entries = fields.map(({ id, kind }) => {
    const [chosen, own] = [data.getAll(`option:${id}`), data.get(`own:${id}`)?.trim()];
    return [id, own ? [...(kind === "multi" ? chosen : []), own] : chosen];
  });
  return Object.fromEntries(entries.filter(([, values]) => values.length));
}

export function questionCard({ id, question, deadline }) {
  const { kind, title, fields, body } = question;
  const answer = (values) => api("POST", `/questions/${id}`, { values });
  const time = deadline && new Date(deadline * 1000).toLocaleTimeString([], { timeStyle: "short" });
  const fate = kind === "approval" ? "Denied" : "Decided for you";
  return h(
    "section.card.question",
    { role: "group", "aria-label": title },
    h(
      "header",
      {},
      icon("shield"),
      h("h3", {}, title),
      time && h("span.muted", {}, `${fate} at ${time} if unanswered`),
    ),
    body && h(".asked", {}, drawNode(body, NO_ACTIONS)),
    kind === "approval"
      ? approvalButtons(fields, answer)
      : form(title, (data) => answer(valuesOf(fields, data)), fields.map(drawField), [
          submitButton("Answer"),
          button("Dismiss", () => answer({})),
        ]),
  );
}

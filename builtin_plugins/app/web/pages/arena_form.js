// The dialog that starts a match.

import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { checkbox, field, form, openDialog, select, submitButton } from "../lib/widgets.js";
import { commaList, numberOrNull } from "./frame.js";

export async function askForMatch() {
  const [models, checks] = await Promise.all([api("GET", "/models"), api("GET", "/checks")]);
  const names = models.map(({ target, model }) => `${target}/${model}`);

  async function run(data) {
    const contenders = [...data.getAll("contender"), ...commaList(data.get("others"))];
    const { id } = await api("POST", "/matches", {
      prompt: data.get("prompt"),
      contenders,
      check: data.get("check") || null,
      timeout_seconds: data.get("minutes") * 60,
      max_cost_usd: numberOrNull(data.get("cost")),
      read_only: data.has("read_only"),
    });
    dialog.close();
    location.hash = `#/arena/${id}`;
  }

  const dialog = openDialog(
    "New match",
    "Each model works alone, on its own copy of the project.",
    form(
      "New match",
      run,
      [
        field("Task", h("textarea", { name: "prompt", rows: 3, required: true })),
        h(
          "fieldset",
          {},
          h("legend", {}, "Contenders (two to four)"),
          h(
            ".contenders",
            {},
            names.map((name) => checkbox(name, { name: "contender", value: name })),
          ),
          h("input", {
            name: "others",
            "aria-label": "Other contenders",
            placeholder: "Others, as target/model, with commas",
          }),
        ),
        h(
          ".fields",
          {},
          field(
            "Check to run afterwards",
            select({ name: "check" }, [["", "None"], ...checks.map((check) => check.id)]),
          ),
          field(
            "Time limit (minutes)",
            h("input", {
              name: "minutes",
              type: "number",
              min: 0,
              step: "any",
              value: 10,
              required: true,
            }),
          ),
          field(
            "Cost limit for each ($)",
            h("input", {
              name: "cost",
              type: "number",
              min: 0,
              step: "any",
              placeholder: "No limit",
            }),
          ),
        ),
        checkbox("Answers only: change no files", { name: "read_only" }),
      ],
      submitButton("Run"),
    ),
  );
}

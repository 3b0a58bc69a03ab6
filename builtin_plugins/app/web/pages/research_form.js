// The dialog that starts a campaign.

import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { checkbox, field, form, notice, openDialog, select, submitButton } from "../lib/widgets.js";
import { commaList, numberOrNull } from "./frame.js";

const NO_CHECKS =
  "This project has no check to measure with. Declare one in .clio-coder/verifiers.yaml, then come back.";
const number = (name, value, step = 1) =>
  h("input", { name, value, step, type: "number", min: 0, required: true });
const limit = (name) =>
  h("input", { name, step: "any", type: "number", min: 0, placeholder: "No limit" });

function planOf(data) {
  const { check, metric, direction, goal, scope, ...rest } = Object.fromEntries(data);
  return {
    objective: {
      check,
      metric: metric.trim(),
      direction,
      minImprovement: rest.improvement / 100,
      trials: +rest.trials,
    },
    budget: {
      maxIterations: +rest.attempts,
      maxWallMinutes: numberOrNull(rest.minutes),
      maxCostUsd: numberOrNull(rest.cost),
      allowUnpriced: data.has("unpriced"),
    },
    gates: data.getAll("gate"),
    scope: commaList(scope),
    agent: { goal },
    allowNoisy: data.has("noisy"),
  };
}

export async function askForCampaign() {
  const checks = await api("GET", "/checks");
  if (!checks.length) return openDialog("New campaign", "", notice(NO_CHECKS, "warning"));

  async function start(data) {
    const { id } = await api("POST", "/campaigns", { plan: planOf(data) });
    dialog.close();
    location.hash = `#/research/${id}`;
  }

  const dialog = openDialog(
    "New campaign",
    "Attempts run in worktrees. Your own files stay as they are.",
    form(
      "New campaign",
      start,
      [
        field(
          "Goal",
          h("textarea", { name: "goal", rows: 2, placeholder: "What should the agent try?" }),
        ),
        h(
          ".fields",
          {},
          field(
            "Check that measures",
            select(
              { name: "check" },
              checks.map((check) => check.id),
            ),
          ),
          field(
            "Metric",
            h("input", { name: "metric", required: true }),
            "A name that the check reports",
          ),
          field(
            "Better is",
            select({ name: "direction" }, [
              ["min", "Lower"],
              ["max", "Higher"],
            ]),
          ),
          field("Minimum improvement (%)", number("improvement", 5, "any")),
          field("Trials", number("trials", 5)),
          field(
            "Files that may change",
            h("input", { name: "scope", placeholder: "src/**" }),
            "Globs, with commas. Empty for all.",
          ),
          field("Number of attempts", number("attempts", 10)),
          field("Time limit (minutes)", limit("minutes")),
          field("Cost limit ($)", limit("cost")),
        ),
        h(
          "fieldset",
          {},
          h("legend", {}, "Checks that every attempt must pass"),
          h(
            ".row",
            {},
            checks.map(({ id }) => checkbox(id, { name: "gate", value: id })),
          ),
        ),
        checkbox("Go on if the measurement is noisy", { name: "noisy" }),
        checkbox("Go on if the model has no known price", { name: "unpriced" }),
      ],
      submitButton("Start"),
    ),
  );
  return dialog;
}

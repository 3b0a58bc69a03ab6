// The dialog that starts a campaign.

import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { checkbox, field, form, openDialog, select, submitButton } from "../lib/widgets.js";
import { commaList, numberOrNull } from "./frame.js";

const BLANK = {
  objective: { minImprovement: 0.05, trials: 5 },
  budget: { maxIterations: 10 },
  gates: [],
  scope: [],
  agent: {},
};
const number = (name, value, step = 1) =>
  h("input", { name, value, step, type: "number", min: 0, required: true });
const limit = (name, value) =>
  h("input", { name, value, step: "any", type: "number", min: 0, placeholder: "No limit" });

function planOf(data, { agent, keep, parallel, executor }) {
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
    agent: { ...agent, goal },
    keep,
    parallel,
    executor,
    allowNoisy: data.has("noisy"),
  };
}

/** The form is filled in from `earlier`, a campaign, if there is one. */
export async function askForCampaign(earlier = BLANK) {
  const checks = await api("GET", "/checks");
  const { objective, budget, gates, scope, agent, allowNoisy } = earlier;
  const improvement = +(objective.minImprovement * 100).toPrecision(12);

  async function start(data) {
    const { id } = await api("POST", "/campaigns", { plan: planOf(data, earlier) });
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
          h("textarea", { name: "goal", rows: 2, placeholder: "What should the agent try?" }, agent.goal),
        ),
        h(
          ".fields",
          {},
          field(
            "Check that measures",
            select(
              { name: "check" },
              checks.map((check) => check.id),
              objective.check,
            ),
          ),
          field(
            "Metric",
            h("input", { name: "metric", value: objective.metric, required: true }),
            "A name that the check reports",
          ),
          field(
            "Better is",
            select(
              { name: "direction" },
              [
                ["min", "Lower"],
                ["max", "Higher"],
              ],
              objective.direction,
            ),
          ),
          field("Minimum improvement (%)", number("improvement", improvement, "any")),
          field("Trials", number("trials", objective.trials)),
          field(
            "Files that may change",
            h("input", { name: "scope", value: scope.join(", "), placeholder: "src/**" }),
            "Globs, with commas. Empty for all.",
          ),
          field("Number of attempts", number("attempts", budget.maxIterations)),
          field("Time limit (minutes)", limit("minutes", budget.maxWallMinutes)),
          field("Cost limit ($)", limit("cost", budget.maxCostUsd)),
        ),
        h(
          "fieldset",
          {},
          h("legend", {}, "Checks that every attempt must pass"),
          h(
            ".row",
            {},
            checks.map(({ id }) =>
              checkbox(id, { name: "gate", value: id, checked: gates.includes(id) }),
            ),
          ),
        ),
        checkbox("Go on if the measurement is noisy", { name: "noisy", checked: allowNoisy }),
        checkbox("Go on if the model has no known price", {
          name: "unpriced",
          checked: budget.allowUnpriced,
        }),
      ],
      submitButton("Start"),
    ),
  );
  return dialog;
}

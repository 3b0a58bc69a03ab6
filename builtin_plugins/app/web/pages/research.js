// The Research page: the list of campaigns, or one campaign.

import { api, appFeed } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { ago, words } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { badge, button, empty, notice, openDialog, pairs, table } from "../lib/widgets.js";
import { diff } from "../views/diff.js";
import { block, crumb, follow, pageFrame } from "./frame.js";
import { plot } from "./plot.js";
import { needs, readProject } from "./project.js";
import { askForCampaign } from "./research_form.js";

const CONSEQUENCES = {
  withoutGit: "A campaign starts from a commit.",
  withoutChecks: "A campaign needs one that prints the number.",
};
const TONES = {
  running: "accent",
  interrupted: "warning",
  failed: "error",
  finished: "positive",
  kept: "positive",
  attempting: "accent",
  measuring: "accent",
};
const stateBadge = (state) => badge(state, TONES[state]);
const aim = ({ objective }) =>
  `${objective.direction === "min" ? "Lower" : "Raise"} ${objective.metric}`;
const stat = ([label, value]) => h(".stat", {}, h("small", {}, label), h("strong", {}, value));

function campaignList(campaigns) {
  if (!campaigns.length) {
    return empty(
      "research",
      "No campaigns yet",
      "In a campaign the agent tries again and again to move one measured number. An attempt is kept only if fresh trials bear it out.",
    );
  }
  return table(
    ["Campaign", "State", "Attempts", "Kept", "Change", "Cost", "Started"],
    campaigns.map(({ id, summary, spend, ratchets, campaign }) => [
      h("a", { href: `#/research/${id}` }, campaign.agent.goal || aim(campaign)),
      stateBadge(summary.state),
      spend.iterations,
      ratchets,
      summary.tiles.Change,
      summary.tiles.Cost,
      ago(campaign.createdAt),
    ]),
  );
}

async function showDiff(id, iteration) {
  const text = await api("GET", `/campaigns/${id}/diffs/${iteration}`);
  openDialog(`Attempt ${iteration}`, "", diff(text));
}

function attemptRow(id, { iteration, summary, detail, changed, review }, row) {
  const label = { "aria-label": `Diff of attempt ${iteration}` };
  return [
    iteration,
    badge(words(row.verdict), TONES[row.verdict]),
    h("span.unbroken", {}, row.medians || "–"),
    h(".stack.tight.unbroken", {}, row.change || "–", h("small", {}, row.interval)),
    h(
      ".stack.tight",
      {},
      h("span.clamp", { title: summary }, summary),
      h("small.clamp", { title: detail }, detail),
      review && h("small", { "data-tone": review.altersMeasurement && "warning" }, row.review),
    ),
    changed.length > 0 && button("Diff", () => showDiff(id, iteration), ".small", label),
  ];
}

function campaignDetail({ id, stop, iterations, campaign, summary }, step) {
  const ending = stop && `Ended: ${words(stop.reason)}. ${stop.detail}`;
  const news = summary.state === "running" ? step : ending;
  return [
    h(
      ".stack.tight",
      {},
      h("h2", {}, aim(campaign), " ", stateBadge(summary.state)),
      h("span.muted", {}, campaign.agent.goal),
    ),
    news && notice(news, summary.state === "failed" ? "error" : "info"),
    summary.warnings.map((text) => notice(text, "warning")),
    h(".stats", {}, Object.entries(summary.tiles).map(stat)),
    block(
      `${campaign.objective.metric} by attempt`,
      "Machines drift, so each value is its parent's with the paired change applied. So is Best.",
      plot(summary, campaign.objective.metric),
    ),
    iterations.length > 0 &&
      block(
        "Attempts",
        ["What was kept is on the branch ", h("code", {}, campaign.ref.replace("refs/heads/", ""))],
        table(
          ["#", "Outcome", "Paired medians", "Change", "What was tried", ""],
          iterations.map((one, place) => attemptRow(id, one, summary.rows[place])).reverse(),
        ),
      ),
    block("Plan", "", pairs(Object.entries(summary.plan))),
  ];
}

export async function researchPage(id, signal) {
  const [content, actions] = [h(".stack.loose"), h(".actions")];
  const path = id ? `/campaigns/${id}` : "/campaigns";
  const control = (label, verb) =>
    button(label, () => api("POST", `${path}/${verb}`).then(refresh));

  function showOne([status, step]) {
    const { state, canResume } = status.summary;
    patch(content, campaignDetail(status, step));
    patch(
      actions,
      state === "running"
        ? control("Stop", "stop")
        : button("Edit and start again", () => askForCampaign(status.campaign)),
      canResume && control("Resume", "resume"),
    );
  }

  function showAll([campaigns, project]) {
    const disabled = Boolean(project.missing) || !project.checks.length;
    patch(
      content,
      needs(project, CONSEQUENCES, () => refresh()),
      campaignList(campaigns),
    );
    patch(
      actions,
      button([icon("plus"), "New campaign"], () => askForCampaign(), ".primary", { disabled }),
    );
  }

  const load = () =>
    Promise.all([api("GET", path), id ? appFeed.get(`campaign:${id}`) : readProject()]);
  const refresh = await follow("campaigns", signal, load, id ? showOne : showAll);
  return pageFrame(id ? crumb("Research", "#/research", id) : "Research", actions, content);
}

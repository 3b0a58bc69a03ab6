// The Research page: the list of campaigns, or one campaign.

import { api, appFeed } from "../lib/api.js";
import { h, refill } from "../lib/dom.js";
import { ago, dollars, figure, percent, words } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { badge, button, empty, notice, table } from "../lib/widgets.js";
import { block, crumb, pageFrame } from "./frame.js";
import { measurements, plot } from "./plot.js";
import { askForCampaign } from "./research_form.js";

// A campaign that another process runs sends us no events.
const POLL_SECONDS = 5;
const TONES = {
  running: "accent",
  interrupted: "warning",
  kept: "positive",
  attempting: "accent",
  measuring: "accent",
};
const stateBadge = (state) => badge(state, TONES[state]);
const aim = ({ objective }) =>
  `${objective.direction === "min" ? "Lower" : "Raise"} ${objective.metric}`;
const stat = (label, value) => h(".stat", {}, h("small", {}, label), h("strong", {}, value));

function campaignList(campaigns) {
  if (!campaigns.length) {
    return empty(
      "research",
      "No campaigns yet",
      "In a campaign the agent tries again and again to move one measured number. An attempt is kept only if fresh trials bear it out.",
    );
  }
  return table(
    ["Campaign", "State", "Attempts", "Kept", "Cost", "Started"],
    campaigns.map(({ id, state, spend, ratchets, campaign }) => [
      h("a", { href: `#/research/${id}` }, campaign.agent.goal || aim(campaign)),
      stateBadge(state),
      spend.iterations,
      ratchets,
      dollars(spend.costUsd),
      ago(campaign.createdAt),
    ]),
  );
}

function attemptRow({ iteration, state, reason, grade, summary, detail }) {
  const interval =
    grade?.ci && h("small", {}, `${percent(grade.ci.low)} to ${percent(grade.ci.high)}`);
  return [
    iteration,
    reason ? badge(words(reason)) : stateBadge(state),
    grade ? figure(grade.candidateMedian) : "–",
    grade?.delta == null ? "–" : h(".stack.tight.unbroken", {}, percent(grade.delta), interval),
    h(
      ".stack.tight",
      {},
      h("span.clamp", { title: summary }, summary),
      h("small.clamp", { title: detail }, detail),
    ),
  ];
}

function campaignDetail(status) {
  const { id, state, stop, spend, iterations, campaign } = status;
  const kept = measurements(status)
    .filter((point) => point.state === "kept")
    .map((point) => point.value);
  const [first, best] = [kept[0], kept.at(-1)];
  const step =
    state === "running"
      ? appFeed.get(`campaign:${id}`)
      : stop && `Ended: ${words(stop.reason)}. ${stop.detail}`;
  return [
    h(
      ".spread",
      {},
      h(
        ".stack.tight",
        {},
        h("h2", {}, aim(campaign), " ", stateBadge(state)),
        h("span.muted", {}, campaign.agent.goal),
      ),
    ),
    step && notice(step, stop?.reason === "error" ? "error" : "info"),
    h(
      ".stats",
      {},
      stat("Baseline", kept.length ? figure(first) : "–"),
      stat(
        "Best",
        kept.length
          ? [
              figure(best),
              first !== best &&
                first !== 0 &&
                h("small", {}, percent((best - first) / Math.abs(first))),
            ]
          : "–",
      ),
      stat("Attempts", `${iterations.length} of ${campaign.budget.maxIterations}`),
      stat("Time", `${spend.wallMinutes.toFixed(1)} min`),
      stat("Cost", dollars(spend.costUsd)),
    ),
    block(`${campaign.objective.metric} by attempt`, "", plot(status)),
    iterations.length > 0 &&
      block(
        "Attempts",
        ["What was kept is on the branch ", h("code", {}, campaign.ref.replace("refs/heads/", ""))],
        table(
          ["#", "Outcome", "Median", "Change", "What was tried"],
          iterations.toReversed().map(attemptRow),
        ),
      ),
  ];
}

export async function researchPage(id, signal) {
  const [content, actions] = [h(".stack.loose"), h(".actions")];
  const path = id ? `/campaigns/${id}` : "/campaigns";
  const control = (label, verb) =>
    button(label, () => api("POST", `${path}/${verb}`).then(refresh));

  function show(found) {
    refill(content, id ? campaignDetail(found) : campaignList(found));
    if (!id) refill(actions, button([icon("plus"), "New campaign"], askForCampaign, ".primary"));
    else if (found.state === "running") refill(actions, control("Stop", "stop"));
    else refill(actions, control("Resume", "resume"));
  }

  show(await api("GET", path));
  const refresh = appFeed.whenStale("campaigns", async () => show(await api("GET", path)), signal);
  const timer = setInterval(
    () => (signal.aborted ? clearInterval(timer) : refresh()),
    POLL_SECONDS * 1000,
  );
  return pageFrame(id ? crumb("Research", "#/research", id) : "Research", actions, content);
}

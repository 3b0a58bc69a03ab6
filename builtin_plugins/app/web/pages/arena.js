// The Arena page: standings, the list of matches, or one match.

import { api, appFeed } from "../lib/api.js";
import { h, refill } from "../lib/dom.js";
import { ago, counted } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { badge, button, empty, table } from "../lib/widgets.js";
import { askForMatch } from "./arena_form.js";
import { block, crumb, pageFrame } from "./frame.js";
import { matchDetail, verdict } from "./match.js";

function outcome({ status, vote }) {
  if (vote) return verdict(vote.choice);
  return status === "complete"
    ? badge("needs your vote", "warning")
    : badge(status, status === "running" ? "accent" : "error");
}

function standingRow({ contender, elo, interval, matches, wins, losses, ties, bothBad }) {
  const range = interval ? interval.map(Math.round).join(" to ") : "–";
  return [
    h("strong", {}, contender),
    elo == null ? "–" : Math.round(elo),
    range,
    matches,
    wins,
    losses,
    ties,
    bothBad,
  ];
}

function overview(matches, { votes, rows }) {
  if (!matches.length) {
    return empty(
      "arena",
      "No matches yet",
      "Give two to four models the same task, compare their work without knowing whose it is, and vote.",
    );
  }
  const unrated = rows.some((row) => row.elo == null)
    ? " A model gets an Elo once it has enough of them."
    : "";
  return [
    block(
      "Standings",
      votes ? `From ${counted(votes, "vote")}.${unrated}` : "They begin with your first vote.",
      votes > 0 &&
        table(
          ["Model", "Elo", "95% interval", "Matches", "Wins", "Losses", "Ties", "All bad"],
          rows.map(standingRow),
        ),
    ),
    block(
      "Matches",
      "",
      table(
        ["Task", "Contenders", "Outcome", "Started"],
        matches.map((match) => [
          h("a.clamp", { href: `#/arena/${match.id}` }, match.prompt),
          match.contenders,
          outcome(match),
          ago(match.createdAt),
        ]),
      ),
    ),
  ];
}

export async function arenaPage(id, signal) {
  const [content, actions] = [h(".stack.loose"), h(".actions")];
  const refresh = () => appFeed.markStale("matches");
  let shown;

  async function showMatch() {
    const match = await api("GET", `/matches/${id}`);
    // Drawing the same match again would wipe a note that is being typed.
    if (shown === JSON.stringify(match) && match.status !== "running") return;
    shown = JSON.stringify(match);
    refill(content, matchDetail(match, refresh));
    refill(
      actions,
      match.status === "running" && button("Stop", () => api("POST", `/matches/${id}/stop`)),
    );
  }

  async function showOverview() {
    refill(
      content,
      overview(...(await Promise.all([api("GET", "/matches"), api("GET", "/standings")]))),
    );
    refill(actions, button([icon("plus"), "New match"], askForMatch, ".primary"));
  }

  const show = id ? showMatch : showOverview;
  await show();
  appFeed.whenStale("matches", show, signal);
  return pageFrame(id ? crumb("Arena", "#/arena", id) : "Arena", actions, content);
}

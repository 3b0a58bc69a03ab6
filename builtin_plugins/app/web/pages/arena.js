// The Arena page: standings, the list of matches, or one match.

import { api } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { ago, counted } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { badge, button, empty, notice, table } from "../lib/widgets.js";
import { askForMatch } from "./arena_form.js";
import { block, crumb, follow, pageFrame } from "./frame.js";
import { matchDetail, verdict } from "./match.js";
import { needs, readProject } from "./project.js";

const CONSEQUENCES = {
  withoutGit: "Until then, contenders can only read and answer.",
  withoutChecks: "With one, you would see whose work passes it.",
};

function outcome({ state, canVote, vote }) {
  if (vote) return [verdict(vote.choice), " ", vote.replaced && badge("changed", "warning")];
  return canVote
    ? badge("needs your vote", "warning")
    : badge(state, { running: "accent", failed: "error" }[state]);
}

function standingRow({ contender, elo, interval, matches, wins, losses, ties, bothBad }) {
  const range = interval ? interval.join(" to ") : "–";
  return [
    h("strong", {}, contender),
    elo ?? "–",
    range,
    matches,
    wins,
    losses,
    ties,
    bothBad,
  ];
}

function overview(matches, { votes, replacedVotes, rows }) {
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
  const changed = replacedVotes ? `, ${replacedVotes} changed after the reveal` : "";
  return [
    block(
      "Standings",
      votes
        ? `From ${counted(votes, "vote")}${changed}.${unrated}`
        : "They begin with your first vote.",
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
  const stop = () => api("POST", `/matches/${id}/stop`);

  function showOne(match) {
    patch(
      content,
      matchDetail(match, () => refresh()),
    );
    patch(actions, match.canStop && button("Stop", stop));
  }

  function showAll([matches, standings, project]) {
    patch(
      content,
      needs(project, CONSEQUENCES, () => refresh()),
      standings.leftOut.map((problem) => notice(`Left out: ${problem}`, "warning")),
      overview(matches, standings),
    );
    patch(actions, button([icon("plus"), "New match"], askForMatch, ".primary"));
  }

  const load = id
    ? () => api("GET", `/matches/${id}`)
    : () => Promise.all([api("GET", "/matches"), api("GET", "/standings"), readProject()]);
  const refresh = await follow("matches", signal, load, id ? showOne : showAll);
  return pageFrame(id ? crumb("Arena", "#/arena", id) : "Arena", actions, content);
}

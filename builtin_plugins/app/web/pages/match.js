// One match: a blind column for each contender, and the vote that reveals them.

import { api, appFeed } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, dollars, words } from "../lib/format.js";
import { badge, button, confirmed, notice, toast } from "../lib/widgets.js";
import { diff, diffCounts } from "../views/diff.js";
import { markdown } from "../views/markdown.js";

export const verdict = (choice) =>
  ({ tie: "A tie", "both-bad": "All are bad" })[choice] ?? `${choice} is best`;

async function apply(match, label) {
  if (
    !(await confirmed(
      `Apply the change of ${label}?`,
      "It goes into your own files, all of it or none.",
      "Apply",
    ))
  )
    return;
  const paths = await api("POST", `/matches/${match.id}/apply`, { label });
  toast(`Changed ${counted(paths.length, "file")}.`);
}

function column(
  match,
  { label, status, answer, error, diff: change, files, calls, check, identity },
) {
  const isWinner = match.vote?.choice === label;
  const facts = [counted(calls, "call"), counted(files, "file")];
  if (identity)
    facts.push(`${identity.seconds.toFixed(1)} s`, `cost ${dollars(identity.usage.cost_usd)}`);
  return h(
    `section.card.contender${isWinner ? ".winner" : ""}`,
    { "aria-label": `Contender ${label}` },
    h(
      "header",
      {},
      h("span.letter", {}, label),
      identity
        ? h("h3", {}, `${identity.target}/${identity.model}`)
        : h("h3.muted", {}, "Hidden until you vote"),
      isWinner && badge("your vote", "positive"),
    ),
    status === "running"
      ? h(".activity", {}, h("span.spinner"), "Working…")
      : h(
          ".row",
          {},
          status !== "done" && badge(words(status), "warning"),
          check &&
            badge(
              `${check.id} ${check.passed ? "passed" : "failed"}`,
              check.passed ? "positive" : "error",
            ),
          h("small", {}, facts.join(" · ")),
          change && diffCounts(change),
        ),
    error && notice(error, "error"),
    check?.problem && notice(check.problem, "warning"),
    check?.touched.length > 0 &&
      notice(`It changed the check's own files: ${check.touched.join(", ")}`, "warning"),
    markdown(answer.tree),
    change && diff(change),
    change &&
      identity &&
      h(
        ".actions",
        {},
        button(`Apply ${label}`, () => apply(match, label)),
      ),
  );
}

function ballot(match, refresh) {
  if (match.vote)
    return notice(`Your vote: ${verdict(match.vote.choice)}. ${match.vote.note}`, "positive");
  if (match.status === "running") {
    return notice(
      `${appFeed.get(`match:${match.id}`) ?? 0} of ${match.contenders} have finished. You can vote when all have.`,
    );
  }
  const note = h("input", { "aria-label": "Note", placeholder: "A note on why (optional)" });
  const cast = (choice, kind) =>
    button(
      verdict(choice),
      () => api("POST", `/matches/${match.id}/vote`, { choice, note: note.value }).then(refresh),
      kind,
    );
  return h(
    ".card.ballot",
    { role: "group", "aria-label": "Vote" },
    note,
    h(
      ".actions",
      {},
      match.entries.map(({ label }) => cast(label, ".primary")),
      cast("tie"),
      cast("both-bad"),
    ),
  );
}

export function matchDetail(match, refresh) {
  return [
    h(".stack.tight", {}, h("small", {}, "Task"), h("p.task", {}, match.prompt)),
    match.notes.map((text) => notice(text, "warning")),
    h(
      ".columns",
      {},
      match.entries.map((entry) => column(match, entry)),
    ),
    ballot(match, refresh),
  ];
}

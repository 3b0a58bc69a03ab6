// One match: a blind column for each contender, and the vote that reveals them.

import { api } from "../lib/api.js";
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
      "It goes into your own files, the whole diff or none. Of its ignored files, those that you lack are added.",
      "Apply",
    ))
  )
    return;
  const paths = await api("POST", `/matches/${match.id}/apply`, { label });
  toast(`Changed ${counted(paths.length, "file")}.`);
}

function column(match, entry) {
  const { label, status, answer, error, diff: change, files, calls, check, identity } = entry;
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
        : h("h3.muted", {}, match.status === "failed" ? "Hidden" : "Hidden until you vote"),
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
          change && diffCounts(entry.added, entry.removed),
        ),
    error && notice(error, "error"),
    check?.problem && notice(check.problem, "warning"),
    check?.touched.length > 0 &&
      notice(`It changed the check's own files: ${check.touched.join(", ")}`, "warning"),
    markdown(answer.tree),
    change && diff(change),
    entry.outputs.length > 0 &&
      h("small", {}, `Files that no diff holds: ${entry.outputs.join(", ")}`),
    entry.canApply &&
      h(
        ".actions",
        {},
        button(`Apply ${label}`, () => apply(match, label)),
      ),
  );
}

function ballot({ id, status, vote, canVote, finished, contenders, entries }, refresh) {
  if (status === "running")
    return notice(`${finished} of ${contenders} have finished. You can vote when all have.`);
  if (!canVote) return null;
  async function cast(choice, event) {
    const note = event.target.closest(".ballot").querySelector("input").value;
    const warning = "You now know who is who, so the vote will be marked as changed.";
    if (vote && !(await confirmed("Change your vote?", warning, "Change"))) return;
    await api("POST", `/matches/${id}/vote`, { choice, note, replace: Boolean(vote) });
    refresh();
  }
  const option = (choice, kind) =>
    choice !== vote?.choice &&
    button(vote ? `Change to: ${verdict(choice)}` : verdict(choice), (e) => cast(choice, e), kind);
  const mark = vote?.replaced ? " (changed after the reveal)" : "";
  return [
    vote && notice(`Your vote: ${verdict(vote.choice)}${mark}. ${vote.note}`, "positive"),
    h(
      ".card.ballot",
      { role: "group", "aria-label": vote ? "Change the vote" : "Vote" },
      h("input", { "aria-label": "Note", placeholder: "A note on why (optional)" }),
      h(
        ".actions",
        {},
        entries.map(({ label }) => option(label, vote ? "" : ".primary")),
        option("tie"),
        option("both-bad"),
      ),
    ),
  ];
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

// Draws a unified diff.

import { h } from "../lib/dom.js";

const HUNK = /^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@/;
const MAX_LINES = 3000;

/** Sort a unified diff's lines. The counts in a hunk's header tell "--- x" from a removed line. */
function* linesOf(text) {
  let before = 0;
  let after = 0;
  let left = 0;
  for (const line of text.replace(/\n$/, "").split("\n")) {
    const hunk = line.match(HUNK);
    if (hunk) {
      const [, oldStart, oldCount = 1, newStart, newCount = 1] = hunk;
      before = Number(oldStart);
      after = Number(newStart);
      left = Number(oldCount) + Number(newCount);
      yield { kind: "hunk", line };
    } else if (left <= 0 && /^(\+\+\+|---|diff|index|(new|deleted) file mode) /.test(line)) {
      yield { kind: "header", line };
    } else if (line.startsWith("+")) {
      left -= 1;
      yield { kind: "added", line, number: after++ };
    } else if (line.startsWith("-")) {
      left -= 1;
      yield { kind: "removed", line, number: before++ };
    } else if (line.startsWith(" ")) {
      left -= 2;
      before += 1;
      yield { kind: "same", line, number: after++ };
    } else {
      yield { kind: "hunk", line };
    }
  }
}

/** Keep one line of each file's header: its name. */
function withFileNames(lines) {
  return lines.flatMap((one, place) => {
    if (one.kind !== "header") return [one];
    const next = lines[place + 1];
    if (one.line.startsWith("diff ")) {
      const hasNames = lines
        .slice(place + 1, place + 6)
        .some(({ line }) => line.startsWith("+++ "));
      return hasNames ? [] : [{ kind: "file", line: one.line }];
    }
    if (!one.line.startsWith("--- ")) return [];
    const name =
      next?.line.startsWith("+++ ") && next.line !== "+++ /dev/null" ? next.line : one.line;
    return [{ kind: "file", line: name.slice(4).replace(/^[ab]\//, "") }];
  });
}

export function diff(text) {
  const lines = withFileNames([...linesOf(text)]);
  const draw = ({ kind, line, number }) => h(`.${kind}`, { "data-line": number || "" }, line);
  const rest =
    lines.length > MAX_LINES &&
    h(
      "button.button.quiet",
      {
        onclick: () => rest.replaceWith(h(".lines", {}, lines.slice(MAX_LINES).map(draw))),
      },
      `Show the other ${lines.length - MAX_LINES} lines`,
    );
  return h(".diff", { tabindex: 0 }, h(".lines", {}, lines.slice(0, MAX_LINES).map(draw)), rest);
}

export function diffCounts(added, removed) {
  return h(
    "span.counts",
    {},
    h("span", { "data-tone": "positive" }, `+${added}`),
    h("span", { "data-tone": "error" }, `−${removed}`),
  );
}

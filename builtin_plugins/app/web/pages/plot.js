// A campaign's measurements: each trial, each attempt's median, and the best so far.

import { h, svg } from "../lib/dom.js";
import { figure } from "../lib/format.js";

const [HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [280, 64, 16, 14, 30];
const WIDEST = 880;
const PAGE_MARGINS = 60;
const LEGEND = { best: "Best so far", kept: "Kept", archived: "Not kept", trial: "One trial" };

/** Round values that span `low` to `high` in about four steps. */
function ticks(low, high) {
  const rough = (high - low || Math.abs(high) || 1) / 4;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => unit * factor >= rough);
  const [first, last] = [Math.floor(low / step - 0.05), Math.ceil(high / step + 0.05)];
  return Array.from({ length: last - first + 1 }, (_, place) => (first + place) * step);
}

export function measurements({ aa, iterations }) {
  const trials = (samples) => samples?.pairs.map((pair) => pair.candidate) ?? [];
  const start = aa && {
    at: 0,
    name: "Baseline",
    value: aa.grade.baseMedian,
    state: "kept",
    trials: trials(aa.samples),
  };
  const attempts = iterations
    .filter((one) => one.grade)
    .map((one) => ({
      at: one.iteration,
      name: `Attempt ${one.iteration}`,
      value: one.grade.candidateMedian,
      state: one.state,
      trials: trials(one.samples),
    }));
  return [start, ...attempts].filter(Boolean);
}

export function plot(status) {
  const points = measurements(status);
  if (!points.length)
    return h(
      "p.muted",
      {},
      status.state === "running" ? "Measuring the baseline…" : "Nothing was measured.",
    );
  const values = points.flatMap((point) => [point.value, ...point.trials]);
  const levels = ticks(Math.min(...values), Math.max(...values));
  const last = Math.max(status.iterations.length, 4);
  const width = Math.min(WIDEST, innerWidth - PAGE_MARGINS);
  const x = (at) => LEFT + ((at + 0.3) / (last + 0.6)) * (width - LEFT - RIGHT);
  const y = (value) =>
    TOP + ((levels.at(-1) - value) / (levels.at(-1) - levels[0])) * (HEIGHT - TOP - BOTTOM);
  const kept = points.filter((point) => point.state === "kept");
  const best = kept
    .map(({ at, value }, place) => (place ? `H${x(at)}V${y(value)}` : `M${x(at)} ${y(value)}`))
    .join("");
  const numbers = Array.from({ length: last + 1 }, (_, at) => at).filter(
    (at) => at % Math.ceil((last * 44) / width) === 0,
  );
  const label = `${status.campaign.objective.metric} by attempt`;

  return h(
    "figure.plot",
    {},
    svg(
      "svg",
      { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": label },
      levels.map((level) => [
        svg("line", { x1: LEFT, x2: width - RIGHT, y1: y(level), y2: y(level) }),
        svg("text", { x: LEFT - 10, y: y(level) + 4, "text-anchor": "end" }, figure(level)),
      ]),
      numbers.map((at) =>
        svg("text", { x: x(at), y: HEIGHT - 8, "text-anchor": "middle" }, at || "base"),
      ),
      best && svg("path", { class: "best", d: `${best}H${x(status.iterations.length)}` }),
      points.map(({ at, name, value, state, trials }) => [
        trials.map((trial) => svg("circle", { class: "trial", cx: x(at), cy: y(trial), r: 2.5 })),
        svg(
          "circle",
          { class: state === "kept" ? "kept" : "archived", cx: x(at), cy: y(value), r: 5.5 },
          svg("title", {}, `${name}: ${figure(value)}`),
        ),
      ]),
    ),
    h(
      "figcaption",
      {},
      Object.entries(LEGEND).map(([kind, text]) => h(`span.${kind}`, {}, text)),
    ),
  );
}

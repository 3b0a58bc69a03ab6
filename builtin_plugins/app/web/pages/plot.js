// A campaign's measurements: each trial, each attempt's median, and the best so far.

import { h, svg } from "../lib/dom.js";

const [HEIGHT, RIGHT, TOP, BOTTOM] = [280, 16, 14, 30];
const LETTER_WIDTH = 7;
const WIDEST = 880;
const PAGE_MARGINS = 60;
const LEGEND = { best: "Best so far", kept: "Kept", archived: "Not kept", trial: "One trial" };

export function plot({ points, ticks, state }, metric) {
  if (!points.length)
    return h("p.muted", {}, state === "running" ? "Measuring the baseline…" : "Nothing was measured.");
  const [low, high] = [ticks[0][0], ticks.at(-1)[0]];
  const left = 20 + LETTER_WIDTH * Math.max(...ticks.map(([, text]) => text.length));
  const last = Math.max(points.length - 1, 1);
  const width = Math.min(WIDEST, innerWidth - PAGE_MARGINS);
  const x = (at) => left + ((at + 0.3) / (last + 0.6)) * (width - left - RIGHT);
  const share = (value) => Math.min(Math.max((high - value) / (high - low), 0), 1);
  const y = (value) => TOP + share(value) * (HEIGHT - TOP - BOTTOM);
  const steps = points.map(({ iteration, best }) => `H${x(iteration)}V${y(best)}`);
  const numbers = Array.from({ length: last + 1 }, (_, at) => at).filter(
    (at) => at % Math.ceil((last * 44) / width) === 0,
  );
  const label = `${metric} by attempt`;

  return h(
    "figure.plot",
    {},
    svg(
      "svg",
      { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": label },
      ticks.map(([level, text]) => [
        svg("line", { x1: left, x2: width - RIGHT, y1: y(level), y2: y(level) }),
        svg("text", { class: "tick", x: left - 10, y: y(level) + 4, "text-anchor": "end" }, text),
      ]),
      numbers.map((at) =>
        svg("text", { x: x(at), y: HEIGHT - 8, "text-anchor": "middle" }, at || "base"),
      ),
      svg("path", { class: "best", d: `M${x(0)} ${y(points[0].best)}${steps.join("")}` }),
      points
        .filter(({ value }) => value !== null)
        .map(({ iteration: at, label, value, isKept, trials }) => [
          trials.map((trial) => svg("circle", { class: "trial", cx: x(at), cy: y(trial), r: 2.5 })),
          svg(
            "circle",
            { class: isKept ? "kept" : "archived", cx: x(at), cy: y(value), r: 5.5 },
            svg("title", {}, label),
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

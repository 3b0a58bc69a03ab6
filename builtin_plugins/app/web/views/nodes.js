// Draws the nodes of schemas/views.py. `host` has `act(action, key)` and `detail(key)`.

import { arrowKeys, fill, h, svg } from "../lib/dom.js";
import { badge, button, notice, pairs, table } from "../lib/widgets.js";
import { diff } from "./diff.js";
import { code, markdown } from "./markdown.js";

const FILTER_FROM = 12;
const space = (steps = 0) => `${Math.min(steps, 8) * 0.6}rem`;
const toned = (part) => ({ "data-tone": part.tone });

function box(node, host) {
  const style = {
    gap: space(node.gap || 0.4),
    flexGrow: +(node.grow ?? 0),
    maxWidth: node.width && `${node.width + 4}ch`,
  };
  if (node.pad) style.padding = space(node.pad);
  const title =
    (node.title || node.meta) &&
    h("header", {}, h("strong", {}, node.title), h("span.muted", {}, node.meta));
  const frame = node.border && node.border !== "none" ? ".framed" : "";
  const children = node.children.map((child) => drawNode(child, host));
  const row = node.dir === "row" && h(".row", { style: { gap: space(node.gap || 1) } }, children);
  return h(`.box${frame}`, { style }, title, row || children);
}

function label(node) {
  const kinds = [
    node.bold && ".bold",
    node.dim && ".muted",
    node.wrap === "truncate" && ".truncate",
  ];
  return h(
    `.text${kinds.filter(Boolean).join("")}`,
    { style: { textAlign: node.align } },
    node.text,
  );
}

function cell(value) {
  if (typeof value === "string") return value;
  const bar = value.value != null && h("progress", { value: value.value, max: value.max ?? 1 });
  return h("span.cell", toned(value), bar, value.text);
}

function choosable(content, key, action, host) {
  return action
    ? button(content, () => host.act(action, key), ".choice", { "data-key": key })
    : h(".choice", {}, content);
}

function grid(node, host) {
  const rows = node.rows.map((row, place) =>
    row.map((value, column) =>
      column || !node.action
        ? cell(value)
        : button(cell(value), () => host.act(node.action, node.keys?.[place]), ".link"),
    ),
  );
  return table(node.columns, rows);
}

function branches(items, action, host) {
  return h(
    "ul.items",
    {},
    items.map((item) =>
      h(
        "li",
        {},
        choosable(
          [
            item.mark && h("span.mark", toned(item), item.mark),
            h("span.name", toned(item), item.label),
            item.detail && h("span.muted", {}, item.detail),
          ],
          item.key,
          action,
          host,
        ),
        item.children && branches(item.children, action, host),
      ),
    ),
  );
}

function filterFor(list) {
  const oninput = ({ target }) => {
    for (const row of list.children)
      row.hidden = !row.textContent.toLowerCase().includes(target.value.toLowerCase());
  };
  return h("input", { type: "search", "aria-label": "Filter", placeholder: "Filter", oninput });
}

function detailFor(list, host) {
  const detail = h(".detail");
  let wanted;
  const show = async ({ target }) => {
    const key = target.closest("[data-key]")?.dataset.key;
    if (key == null || key === wanted) return;
    wanted = key;
    const content = await host.detail(key).then(
      (node) => drawNode(node, host),
      (error) => notice(error.message, "error"),
    );
    if (key === wanted) fill(detail, content);
  };
  list.addEventListener("focusin", show);
  list.addEventListener("pointerover", show);
  return detail;
}

function items(node, host) {
  const list = branches(node.items ?? node.nodes, node.action, host);
  const filter = node.action && list.children.length > FILTER_FROM && filterFor(list);
  const choices = h(".box.choices", { onkeydown: arrowKeys("button.choice") }, filter, list);
  return node.has_detail ? h(".with-detail", {}, choices, detailFor(list, host)) : choices;
}

function board(node, host) {
  const card = (one) =>
    choosable(
      [
        h("strong", toned(one), one.title),
        one.detail && h("span.muted", {}, one.detail),
        one.badges &&
          h(
            ".row",
            {},
            one.badges.map((tag) => badge(tag.text ?? tag, tag.tone)),
          ),
      ],
      one.key,
      node.action,
      host,
    );
  return h(
    ".board",
    {},
    node.columns.map((column) =>
      h("section", {}, h("h4", toned(column), column.title), column.cards.map(card)),
    ),
  );
}

function spark({ values }) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const points = values.map(
    (value, place) => `${place},${19 - (18 * (value - low)) / (high - low || 1)}`,
  );
  const viewBox = `0 0 ${Math.max(values.length - 1, 1)} 20`;
  return svg(
    "svg",
    {
      class: "spark",
      viewBox,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": values.join(", "),
    },
    svg("polyline", { points: points.join(" ") }),
  );
}

function buttons(node, host) {
  return h(
    ".actions",
    {},
    node.items.map((one) =>
      button(one.label, () => host.act(one.id), one.primary ? ".primary" : "", {
        "data-hotkey": one.hotkey,
      }),
    ),
  );
}

const DRAWERS = {
  box,
  text: label,
  markdown: (node) => markdown(node.tree),
  code: (node) => code(node.text),
  diff: (node) => diff(node.text),
  badge: (node) => badge(node.text),
  kv: (node) => pairs(node.items.map((pair) => [pair.label, h("span", toned(pair), pair.value)])),
  steps: (node) =>
    h(
      "ol.steps",
      {},
      node.items.map((step) =>
        h("li", { "data-state": step.state, title: step.state }, step.label),
      ),
    ),
  table: grid,
  list: items,
  tree: items,
  board,
  progress: (node) =>
    h("label.cell", {}, h("progress", { value: node.value, max: node.max }), node.label),
  spark,
  art: (node) => h("pre.art", {}, node.lines.join("\n")),
  actions: buttons,
  divider: () => h("hr"),
  spacer: (node) => h("div", { style: { height: space(node.size ?? 1) } }),
};

export function drawNode(node, host) {
  const element = DRAWERS[node.t](node, host);
  if (node.tone) element.dataset.tone = node.tone;
  return element;
}

// Draws the tree that the server made of Markdown.

import { h } from "../lib/dom.js";
import { button, toast } from "../lib/widgets.js";

const TAGS = new Set(
  "p h1 h2 h3 h4 h5 h6 ul ol li blockquote hr br em strong s code table thead tbody tr th td".split(
    " ",
  ),
);

export function code(content) {
  const block = h("pre", { tabindex: 0 }, content);
  const copy = () =>
    navigator.clipboard.writeText(block.textContent.trimEnd()).then(() => toast("Copied."));
  return h(".code", {}, block, button("Copy", copy, ".small.copy"));
}

function draw(piece) {
  if (typeof piece === "string") return piece;
  const children = piece.children.map(draw);
  if (piece.tag === "pre") return code(children);
  if (piece.tag === "a") {
    return h(
      "a.web",
      { href: piece.href, title: piece.href, target: "_blank", rel: "noreferrer" },
      children,
    );
  }
  const element = h(
    TAGS.has(piece.tag) ? piece.tag : "span",
    { start: piece.start, "data-kind": piece.kind, style: { textAlign: piece.align ?? "" } },
    children,
  );
  return piece.tag === "table" ? h(".table", {}, element) : element;
}

export const markdown = (tree) => h(".prose", {}, tree.map(draw));

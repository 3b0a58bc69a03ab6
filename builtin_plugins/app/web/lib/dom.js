// Building elements. A string child is always a text node, so nothing is ever parsed as HTML.

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (typeof value === "boolean" && !name.startsWith("aria-"))
      element.toggleAttribute(name, value);
    else if (value != null) element.setAttribute(name, value);
  }
  return fill(element, children);
}

/** Make an element from a name such as "button.primary.small". */
export function h(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = build(document.createElement(tag || "div"), attributes, children);
  if (classes.length) element.classList.add(...classes);
  return element;
}

export function svg(tag, attributes, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Replace an element's children. Lists are flattened; null, false and "" are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** Like `fill`, but the keyboard stays on the control that has the same name as before. */
export function refill(element, ...children) {
  const nameOf = (control) => control.getAttribute("aria-label") ?? control.textContent;
  const focused = element.contains(document.activeElement) && nameOf(document.activeElement);
  fill(element, ...children);
  if (!focused || element.contains(document.activeElement)) return;
  [...element.querySelectorAll("a, button, summary")]
    .find((one) => nameOf(one) === focused)
    ?.focus();
}

/** Like `fill`, but nodes that stay the same stay in place, with any selection or typed text. */
export function patch(element, ...children) {
  const wanted = [...fill(document.createDocumentFragment(), ...children).childNodes];
  const spare = [...element.childNodes];
  function take(matches) {
    const place = spare.findIndex(matches);
    return place < 0 ? null : spare.splice(place, 1)[0];
  }
  function updated(node) {
    // A control's listeners may differ too, so one that changed is replaced.
    if (!node.matches?.(":not(a, button, form)")) return node;
    const old = take((one) => one.cloneNode().isEqualNode(node.cloneNode()));
    return old ? patch(old, [...node.childNodes]) : node;
  }
  const same = wanted.map((node) => take((old) => old.isEqualNode(node)));
  const nodes = wanted.map((node, place) => same[place] ?? updated(node));
  for (const node of spare) node.remove();
  nodes.forEach((node, place) => {
    if (element.childNodes[place] !== node) element.insertBefore(node, element.childNodes[place] ?? null);
  });
  return element;
}

/** A listener for keydown with which the arrow keys move among the elements that match. */
export function arrowKeys(selector) {
  return (event) => {
    const step = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
    const all = [...event.currentTarget.querySelectorAll(selector)].filter((one) =>
      one.checkVisibility(),
    );
    const place = all.indexOf(event.target);
    if (!step || place < 0) return;
    event.preventDefault();
    all.at((place + step) % all.length).focus();
  };
}

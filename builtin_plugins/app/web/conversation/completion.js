// The list of slash commands above the composer.

import { api } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";

export function completion(input, path) {
  const element = h("ul.completion", {
    id: "completion",
    role: "listbox",
    "aria-label": "Commands",
    hidden: true,
  });
  let commands = null;
  let matches = [];
  let chosen = 0;

  function accept({ name }) {
    input.value = `/${name} `;
    show([]);
  }

  function show(found, place = 0) {
    matches = found;
    chosen = place;
    element.hidden = !found.length;
    fill(
      element,
      matches.map((command, place) =>
        h(
          "li",
          {
            id: `command-${place}`,
            role: "option",
            "aria-selected": place === chosen,
            onpointerdown: (event) => {
              event.preventDefault();
              accept(command);
            },
          },
          h("code", {}, `/${command.name}`),
          h("code.muted", {}, command.hint),
          h("span.muted.truncate", {}, command.summary),
        ),
      ),
    );
    input.setAttribute("aria-activedescendant", found.length ? `command-${chosen}` : "");
    element.children[chosen]?.scrollIntoView({ block: "nearest" });
  }

  async function update() {
    if (!input.value.startsWith("/")) {
      // Asked anew for each command, as extensions come and go.
      commands = null;
      return show([]);
    }
    commands ??= api("GET", `${path}/commands`).catch(() => []);
    const offered = await commands;
    show(offered.filter(({ name }) => input.value && `/${name}`.startsWith(input.value)));
  }

  /** Return whether the list took the key. */
  function takes({ key }) {
    if (!matches.length) return false;
    const step = { ArrowDown: 1, ArrowUp: matches.length - 1 }[key];
    const isWhole = `/${matches[chosen].name}` === input.value;
    if (step !== undefined) show(matches, (chosen + step) % matches.length);
    else if (key === "Tab" || (key === "Enter" && !isWhole)) accept(matches[chosen]);
    else if (key === "Escape") show([]);
    else return false;
    return true;
  }

  input.setAttribute("aria-controls", element.id);
  input.addEventListener("input", update);
  input.addEventListener("blur", () => show([]));
  return { element, takes };
}

// The icons, as paths on a grid of 24 by 24.

import { svg } from "./dom.js";

const PATHS = {
  arena: "M4 20V10h5v10M9 20V4h6v16M15 20v-7h5v7M2 20h20",
  back: "M19 12H5M11 6l-6 6 6 6",
  check: "M5 13l4 4L19 7",
  close: "M6 6l12 12M18 6L6 18",
  diff: "M12 4v10M7 9h10M7 19h10",
  forward: "M5 12h14M13 6l6 6-6 6",
  globe: "M3 12a9 9 0 1 0 18 0 9 9 0 1 0-18 0h18M12 3c-5 5-5 13 0 18 5-5 5-13 0-18",
  image: "M4 5h16v14H4zM4 16l5-5 4 4 2-2 5 5M15 9h.01",
  menu: "M4 7h16M4 12h16M4 17h16",
  panel: "M3 5h18v14H3zM15 5v14",
  plus: "M12 5v14M5 12h14",
  reload: "M20 12a8 8 0 1 1-2.5-5.8L20 9M20 4v5h-5",
  research: "M9 3h6M10 3v6L4.5 19a1.3 1.3 0 0 0 1.2 2h12.6a1.3 1.3 0 0 0 1.2-2L14 9V3M7.5 15h9",
  rewind: "M4 12a8 8 0 1 0 2.5-5.8L4 9M4 4v5h5M12 8v4l3 2",
  send: "M12 19V5M6 11l6-6 6 6",
  settings:
    "M4 7h9M17 7h3M4 17h3M11 17h9M13 7a2 2 0 1 0 4 0 2 2 0 1 0-4 0M7 17a2 2 0 1 0 4 0 2 2 0 1 0-4 0",
  shield: "M12 3l8 3v6c0 4-3 7.5-8 9-5-1.5-8-5-8-9V6zM9 12l2 2 4-4",
  stop: "M7 7h10v10H7z",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  widen: "M14 4h6v6M10 20H4v-6M20 4l-6 6M4 20l6-6",
  warning: "M12 4l9 16H3zM12 10v4M12 17h.01",
};

export function icon(name) {
  return svg(
    "svg",
    { class: "icon", viewBox: "0 0 24 24", "aria-hidden": true },
    svg("path", { d: PATHS[name] }),
  );
}

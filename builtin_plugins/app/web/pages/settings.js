// The Settings page: the theme, the shared browser's settings, and /settings.

import { api } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { savedTheme, useTheme } from "../lib/preferences.js";
import { checkbox, field, form, notice, select, submitButton, toast } from "../lib/widgets.js";
import { commandView } from "./command_view.js";
import { block, commaList, pageFrame, sessionPath } from "./frame.js";

const THEMES = [
  ["system", "Follow the system"],
  ["light", "Light"],
  ["dark", "Dark"],
];
const BROWSER_FIELDS = {
  backend: [
    "Browser",
    [
      ["managed", "One that CLIO starts"],
      ["cdp", "One that is already running"],
    ],
  ],
  channel: [
    "Browser to start",
    [
      ["chromium", "Chromium"],
      ["chrome", "Google Chrome"],
      ["msedge", "Microsoft Edge"],
    ],
  ],
  cdp_url: ["Browser to attach to", "chrome, msedge or a debugging address"],
  profile: ["Profile", "Keeps cookies and sign-ins"],
  granted_hosts: ["Sites allowed unasked", "Such as *.example.org, with commas"],
  max_pages: ["Most pages open"],
  idle_minutes: ["Close idle pages after (minutes)"],
  action_timeout_s: ["Time for one action (seconds)"],
  max_download_mb: ["Largest download (MB)"],
  frame_width: ["Widest picture (pixels)"],
  frame_quality: ["Picture quality (1 to 100)"],
  allow_unsandboxed: [
    "Let the browser run without its sandbox",
    "Only where that can't start. A hostile page then has less in its way.",
  ],
};

function browserField(name, value, source) {
  const [label, more] = BROWSER_FIELDS[name];
  const usualHelp = Array.isArray(more) ? "" : more;
  const help = source?.startsWith("CLIO_")
    ? `Set by ${source}, which wins at every start`
    : usualHelp;
  if (typeof value === "boolean") return checkbox(label, { name, checked: value }, help);
  if (Array.isArray(more)) return field(label, select({ name }, more, value), help);
  const kind = typeof value === "number" ? { type: "number", step: "any", required: true } : {};
  return field(label, h("input", { name, value: [value].flat().join(", "), ...kind }), help);
}

function typedLike(old, text) {
  if (typeof old === "boolean") return text !== null;
  if (typeof old === "number") return Number(text);
  return Array.isArray(old) ? commaList(text) : text.trim();
}

function browserSettings() {
  const element = h(".stack");
  function show({ settings, sources, warnings }) {
    const names = Object.keys(BROWSER_FIELDS);
    async function save(data) {
      const entered = names.map((name) => [name, typedLike(settings[name], data.get(name))]);
      const changed = entered.filter(
        ([name, value]) => String(value) !== String(settings[name] ?? ""),
      );
      if (changed.length)
        show(await api("PATCH", "/browser", { values: Object.fromEntries(changed) }));
      toast(changed.length ? "Saved the browser settings." : "Nothing was changed.");
    }
    const fields = h(
      ".fields.browser-settings",
      {},
      names.map((name) => browserField(name, settings[name], sources[name])),
    );
    fill(
      element,
      warnings.map((text) => notice(text, "warning")),
      form("Browser settings", save, fields, submitButton("Save")),
    );
  }
  api("GET", "/browser").then(show, (error) => fill(element, notice(error.message, "error")));
  return element;
}

export async function settingsPage() {
  const theme = select({ onchange: ({ target }) => useTheme(target.value) }, THEMES, savedTheme());
  return pageFrame(
    "Settings",
    null,
    block("Appearance", "", h(".fields", {}, field("Theme", theme))),
    block(
      "Shared browser",
      "Saving applies at once, and closes the pages that are open.",
      browserSettings(),
    ),
    block(
      "Other settings",
      "Each with its value and where that comes from. Choose one to change it.",
      h(".other-settings", {}, commandView(await sessionPath(), "/settings")),
    ),
  );
}

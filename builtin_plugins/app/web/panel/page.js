// One page in the panel: its address bar, its picture, and whatever stands in its way.

import { fill, h, patch } from "../lib/dom.js";
import { button, field, form, iconButton, notice, pairs, submitButton } from "../lib/widgets.js";
import { screen } from "./screen.js";

const MOVES = { back: "Back", forward: "Forward", reload: "Reload", stop: "Stop loading" };

export const certificateDetails = ({ site, subject, issuer, expires, fingerprint }) =>
  pairs([
    ["Site", site],
    ["Subject", subject],
    ["Issuer", issuer],
    ["Expires", expires],
    ["Fingerprint", h("code", {}, fingerprint)],
  ]);

function signInCard(text, send) {
  const input = (name, type) => h("input", { name, type, autocomplete: "off" });
  return h(
    "section.card.question",
    {},
    h("h3", {}, "Sign in"),
    form(
      "Sign in",
      (data) => send({ type: "sign-in", ...Object.fromEntries(data) }),
      [
        h("p.text", {}, text),
        field("Name", input("name", "text")),
        field("Password", input("password", "password")),
      ],
      submitButton("Sign in"),
    ),
  );
}

function downloadRow({ number, name, state, received, total, text }, send) {
  const verb = state === "running" ? "Cancel" : "Dismiss";
  return h(
    ".download",
    { role: "status", "data-download": number },
    h("strong", {}, name),
    state === "running" && h("progress", total ? { value: received, max: total } : {}),
    h("small", { "data-tone": state === "failed" ? "error" : null }, text),
    iconButton("close", `${verb} ${name}`, () => send({ type: "drop-download", number })),
  );
}

function problemCard({ kind, text, certificate, earlier }, send) {
  if (kind === "sign-in") return signInCard(text, send);
  if (!certificate) return notice(text, "error");
  const trust = (scope) => () =>
    send({ type: "trust", fingerprint: certificate.fingerprint, scope });
  return h(
    "section.card.question",
    { role: "group", "aria-label": "Untrusted certificate" },
    h("h3", {}, `This site's certificate ${earlier ? "has changed" : "isn't trusted"}`),
    earlier && notice(`You trusted another one for it: ${earlier.fingerprint}`, "warning"),
    certificateDetails(certificate),
    h(
      "p.muted",
      {},
      "Trust it only if you know this fingerprint from the site's owner. Trust is for this certificate alone, and you can remove it.",
    ),
    h(
      ".actions",
      {},
      button("Trust for this conversation", trust("conversation"), ".primary"),
      button("Trust for this workspace", trust("workspace")),
    ),
  );
}

function dialogCard(dialog, send) {
  const answer = (accept, text) => send({ type: "dialog", accept, text: text ?? "" });
  const input =
    dialog.kind === "prompt" &&
    h("input", { name: "text", value: dialog.default, "aria-label": "Your answer" });
  return h(
    "section.card.question",
    {},
    h("h3", {}, "The page says"),
    form(
      "The page says",
      (data) => answer(true, data.get("text")),
      [h("p.text", {}, dialog.text || "Leave this page?"), input],
      [submitButton("OK"), dialog.kind !== "alert" && button("Cancel", () => answer(false))],
    ),
  );
}

export function pageView(pageId, signal) {
  const address = h("input", {
    "aria-label": "Address",
    placeholder: "Enter an address",
    spellcheck: "false",
    onfocus: () => address.select(),
  });
  const obstacle = h(".stack");
  const watching = notice("Watching. Another window controls this page.");
  const live = screen(pageId, signal, { onControl, onLeave: () => address.focus() });
  const move = (to) => iconButton(to, MOVES[to], () => live.send({ type: "history", to }));
  const [back, forward, reload, stop] = Object.keys(MOVES).map(move);
  const progress = h("progress.load", { "aria-label": "Loading" });
  const saved = h("div");
  const controls = h(
    "fieldset.page",
    { disabled: true },
    h("form.address", { onsubmit }, back, forward, reload, stop, address, progress),
    watching,
    obstacle,
    live.element,
    saved,
  );
  let shownAddress = "";
  let asked = "";
  let wasLoading = false;
  let wantsAddress = false;
  let shownObstacles = "";
  watching.hidden = true;
  address.addEventListener("blur", () => (address.value = shownAddress));

  function onControl(isInControl) {
    controls.disabled = !isInControl;
    watching.hidden = isInControl;
    if (isInControl && wantsAddress) address.focus();
  }

  function onsubmit(event) {
    event.preventDefault();
    live.send({ type: "address", address: address.value });
    asked = address.value;
    live.focus();
  }

  function update(page) {
    const { url, opened_by, loading, can_go_back, can_go_forward, problem, dialog } = page;
    const isBeingTyped = document.activeElement === address && address.value !== shownAddress;
    // After a refusal the page from before is still in the picture, and so keeps its address.
    const hasFailed = Boolean(problem) && problem.kind !== "refused";
    shownAddress = hasFailed ? problem.url : url.replace(/^about:blank$/, "");
    if (wasLoading && !loading) asked = "";
    wasLoading = loading;
    if (loading && asked) shownAddress = asked;
    wantsAddress = opened_by === "user" && !shownAddress && !loading;
    if (!isBeingTyped) address.value = shownAddress;
    back.disabled = !can_go_back;
    forward.disabled = !can_go_forward;
    reload.hidden = loading;
    stop.hidden = progress.hidden = !loading;
    patch(
      saved,
      page.downloads.map((download) => downloadRow(download, live.send)),
    );
    controls.classList.toggle("failed", hasFailed);
    // Drawing a dialog again would wipe an answer that is being typed.
    const obstacles = JSON.stringify([problem, dialog]);
    if (obstacles === shownObstacles) return;
    shownObstacles = obstacles;
    fill(
      obstacle,
      problem && problemCard(problem, live.send),
      dialog && dialogCard(dialog, live.send),
    );
  }

  return { id: pageId, element: controls, update, isInControl: () => !controls.disabled };
}

// The live picture of a page, and the pointer and keys that go to it.

import { keepSocket } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { toast } from "../lib/widgets.js";

const BUTTONS = ["left", "middle", "right"];
const LINE_PIXELS = 16;
const MOVE_MS = 40;
const RESIZE_MS = 120;
const SMALLEST = 100;
// So many fit in one message of the socket, however they are spelled in JSON.
const MAX_PASTED = 150_000;
const modifiersOf = (event) =>
  event.altKey + event.ctrlKey * 2 + event.metaKey * 4 + event.shiftKey * 8;

function passPointer(canvas, size, send) {
  function at(event) {
    const box = canvas.getBoundingClientRect();
    return {
      x: ((event.clientX - box.left) * size.width) / box.width,
      y: ((event.clientY - box.top) * size.height) / box.height,
    };
  }
  const mouse = (action, event, button) => ({
    type: "mouse",
    action,
    ...at(event),
    button,
    clicks: event.detail,
    modifiers: modifiersOf(event),
  });
  let move = null;
  function sendMove() {
    if (move) send(move);
    move = null;
  }
  // Captured, so that a drag which ends outside the picture still lets go.
  canvas.addEventListener("pointerdown", (event) => canvas.setPointerCapture(event.pointerId));
  for (const action of ["down", "up"]) {
    canvas.addEventListener(`mouse${action}`, (event) => {
      event.preventDefault();
      sendMove();
      if (BUTTONS[event.button]) send(mouse(action, event, BUTTONS[event.button]));
    });
  }
  canvas.addEventListener("mousemove", (event) => {
    if (!move) setTimeout(sendMove, MOVE_MS);
    move = mouse("move", event, event.buttons & 1 ? "left" : "none");
  });
  canvas.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      const scale = event.deltaMode ? LINE_PIXELS : 1;
      send({
        type: "wheel",
        ...at(event),
        delta_x: event.deltaX * scale,
        delta_y: event.deltaY * scale,
      });
    },
    { passive: false },
  );
  canvas.addEventListener("contextmenu", (event) => event.preventDefault());
}

/** Keys arrive in an unseen text box, as only such a box gets pasted and composed text. */
function passKeys(box, send, leave) {
  for (const action of ["down", "up"]) {
    box.addEventListener(`key${action}`, (event) => {
      const { key, code, keyCode } = event;
      const isPaste = (event.ctrlKey || event.metaKey) && key.toLowerCase() === "v";
      const isAltGraph = event.getModifierState("AltGraph") && key.length === 1;
      if (
        event.isComposing ||
        isPaste ||
        isAltGraph ||
        ["Dead", "Process", "Unidentified"].includes(key)
      )
        return;
      event.preventDefault();
      if (key === "F6") return leave();
      send({ type: "key", action, key, code, key_code: keyCode, modifiers: modifiersOf(event) });
    });
  }
  const sendText = (event) => {
    if (event.isComposing || !box.value) return;
    if (box.value.length > MAX_PASTED)
      toast(
        `Nothing was pasted: the limit is ${MAX_PASTED.toLocaleString("en")} characters.`,
        "warning",
      );
    else send({ type: "text", text: box.value });
    box.value = "";
  };
  box.addEventListener("input", sendText);
  box.addEventListener("compositionend", sendText);
}

export function screen(pageId, signal, { onControl, onLeave }) {
  const canvas = h("canvas", { width: 1280, height: 800, role: "img", "aria-label": "Live page" });
  const keys = h("textarea.keys", {
    "aria-label": "Keyboard input to the page. F6 leaves it.",
    autocomplete: "off",
    spellcheck: "false",
  });
  const size = { width: canvas.width, height: canvas.height };
  let isInControl = false;

  async function draw(buffer) {
    const head = new DataView(buffer);
    const picture = await createImageBitmap(new Blob([buffer.slice(4)]));
    Object.assign(size, { width: head.getUint16(0), height: head.getUint16(2) });
    Object.assign(canvas, { width: picture.width, height: picture.height });
    canvas.style.width = `${size.width}px`;
    canvas.getContext("2d").drawImage(picture, 0, 0);
    picture.close();
    canvas.classList.add("live");
  }

  function onmessage(data) {
    if (typeof data !== "string") return draw(data).finally(() => post({ type: "drawn" }));
    const news = JSON.parse(data);
    if (news.error) return toast(news.error, "error");
    isInControl = news.in_control;
    onControl(isInControl);
    sendSize();
  }

  const post = keepSocket(`/pages/${pageId}/screen`, signal, {
    onmessage,
    onclose: () => (isInControl = false),
  });
  const send = (gesture) => isInControl && post(gesture);
  passPointer(canvas, size, send);
  passKeys(keys, send, onLeave);
  canvas.addEventListener("mousedown", () => keys.focus({ preventScroll: true }));
  const element = h(".screen", {}, keys, canvas);
  let resizing;
  function sendSize() {
    const [width, height] = [element.clientWidth, element.clientHeight];
    if (Math.min(width, height) >= SMALLEST) send({ type: "size", width, height });
  }
  const observer = new ResizeObserver(() => {
    clearTimeout(resizing);
    resizing = setTimeout(sendSize, RESIZE_MS);
  });
  observer.observe(element);
  signal.addEventListener("abort", () => observer.disconnect());
  return {
    element,
    send,
    focus: () => keys.focus({ preventScroll: true }),
  };
}

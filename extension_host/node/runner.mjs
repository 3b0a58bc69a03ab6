// The main program of a Node extension's process. Frames come on descriptor 3 and leave on 4.
import { Socket } from "node:net";
import { describe, load, toJson } from "./dispatch.mjs";

const HEAD_BYTES = 4;
const input = new Socket({ fd: 3, readable: true, writable: false });
const output = new Socket({ fd: 4, readable: false, writable: true });
const running = new Map();
const answers = new Map();
let extension, root;
let lastId = 0;

function send(frame) {
  const body = Buffer.from(toJson(frame));
  const head = Buffer.alloc(HEAD_BYTES);
  head.writeUInt32BE(body.length);
  output.write(Buffer.concat([head, body]));
}

function useTable(use) {
  return new Promise((resolve, reject) => {
    send({ ...use, id: ++lastId });
    answers.set(lastId, ({ value, error }) => (error ? reject(new Error(error)) : resolve(value)));
  });
}

async function answer(call, signal) {
  if (call.kind !== "start") return extension.dispatch(call, signal, useTable);
  root = call.input.root;
  if (!call.input.exec) delete process.execve;
  extension = await load(call.input);
  return extension.registration;
}

async function take(frame) {
  const { id } = frame;
  if (frame.t === "cancel") return running.get(id)?.abort();
  if (frame.t === "reply") {
    answers.get(id)(frame);
    return answers.delete(id);
  }
  running.set(id, new AbortController());
  try {
    send({ t: "reply", id, value: await answer(frame, running.get(id).signal) });
  } catch (error) {
    console.error(error);
    send({ t: "reply", id, error: describe(error, root) });
  } finally {
    running.delete(id);
  }
}

let size = null;
input.on("readable", () => {
  for (;;) {
    size ??= input.read(HEAD_BYTES)?.readUInt32BE() ?? null;
    const body = size === null ? null : input.read(size);
    if (body === null) return;
    size = null;
    take(JSON.parse(body));
  }
});
input.on("close", () => process.exit(0));
process.on("uncaughtException", (error) => {
  console.error(error);
  console.error(describe(error, root));
  process.exit(1);
});

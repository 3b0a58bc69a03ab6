// Loads an author's module and calls its handlers, in a sandbox and in a test alike.
import { join } from "node:path";
import { pathToFileURL } from "node:url";

const KINDS = ["command", "event", "hook", "tool", "action", "interview"];
const LIMITS = { action: 64, interview: 16, dispose: 8 };
const ID = /^[a-z][a-z0-9_.-]{0,63}$/;

export async function load({ root, entrypoint, api: apiVersion, options }, query = "") {
  const handlers = Object.fromEntries([...KINDS, "dispose"].map((kind) => [kind, new Map()]));
  let isStarted = false;
  const register = (kind) => (name, handler) => {
    const known = handlers[kind];
    if (isStarted) throw new Error(`The ${kind} ${name} comes too late. Register it on start.`);
    if (!ID.test(name)) throw new Error(`The ${kind} ${name} needs a lower-case name.`);
    if (typeof handler !== "function") throw new TypeError(`The ${kind} ${name} has no function.`);
    if (known.has(name)) throw new Error(`The ${kind} ${name} is registered twice.`);
    if (known.size === LIMITS[kind]) {
      throw new Error(`An extension has at most ${LIMITS[kind]} ${kind} handlers.`);
    }
    known.set(name, handler);
  };
  const module = await import(pathToFileURL(join(root, entrypoint)).href + query);
  if (typeof module.default !== "function") {
    throw new TypeError(`${entrypoint} needs a default export that is a function.`);
  }
  await module.default(
    Object.freeze({
      apiVersion,
      handle: register("command"),
      on: register("event"),
      hook: register("hook"),
      tool: register("tool"),
      action: register("action"),
      interview: register("interview"),
      onDispose: (handler) => register("dispose")(`d${handlers.dispose.size}`, handler),
    }),
  );
  isStarted = true;
  return {
    registration: Object.fromEntries(KINDS.map((kind) => [kind, [...handlers[kind].keys()]])),
    async dispatch({ id, kind, name, input, snapshot }, signal, useTable) {
      if (kind === "dispose") {
        for (const handler of handlers.dispose.values()) await handler(input);
        return null;
      }
      const handler = handlers[kind].get(name);
      if (!handler) throw new Error(`No ${kind} ${name} is registered.`);
      const answer = await handler(input, {
        snapshot,
        requestId: String(id),
        signal,
        options,
        state: table("state", id, useTable),
        store: table("store", id, useTable),
        embed: () => Promise.reject(new Error("This clio-coder has no embedding service.")),
      });
      return (apiVersion === 1 ? fromApi1(answer) : answer) ?? null;
    },
  };
}

export function table(name, call, useTable) {
  const use = (op, key = "", more = {}) =>
    useTable({ t: "table", id: 0, call, table: name, op, key: String(key), ...more });
  return {
    get: async (key) => ({ value: undefined, ...(await use("get", key)) }),
    set: (key, value, { ifVersion } = {}) => use("set", key, { value, ifVersion }),
    delete: async (key) => void (await use("delete", key)),
    keys: () => use("keys"),
  };
}

// Cutting a string can leave half of a character, which is not valid in JSON for our reader.
export const toJson = (value) =>
  JSON.stringify(value, (_, part) => (typeof part === "string" ? part.toWellFormed() : part));

export function describe(error, root) {
  if (!(error instanceof Error)) return `It threw ${String(error)}`;
  const after = String(error.stack).split(`${pathToFileURL(root).href}/`)[1] ?? "";
  const place = after.match(/^([^\s:]+):(\d+)/);
  return `${place ? `${place[1]}:${place[2]}: ` : ""}${error.name}: ${error.message}`;
}

// An api 1 panel is a list of sections, where api 2 has a view.
function fromApi1(answer) {
  const sections = answer?.panel?.sections;
  if (!Array.isArray(sections)) return answer;
  const children = sections.map(({ text, items, columns, rows }) => {
    if (rows) return { t: "table", columns, rows };
    return items ? { t: "kv", items } : { t: "text", text };
  });
  return { ...answer, panel: { title: answer.panel.title, view: { t: "box", children } } };
}

// The test kit. A Python subprocess checks the code against its manifest, as a real session would.
import { spawn } from "node:child_process";
import { mkdtempSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { load, table, toJson } from "./dispatch.mjs";

const RealDate = Date;
let loads = 0;

function startChecker() {
  const [program, ...rest] = JSON.parse(process.env.CLIO_CODER_MANIFEST_CHECKER);
  const child = spawn(program, rest, { stdio: ["pipe", "pipe", "inherit"] });
  const waiting = [];
  // A test that never disposes of its host must still end.
  const holdOpen = () => child.stdout[waiting.length ? "ref" : "unref"]();
  child.unref();
  child.stdin.unref();
  createInterface({ input: child.stdout }).on("line", (line) => {
    const { value, error } = JSON.parse(line);
    const [succeed, fail] = waiting.shift();
    holdOpen();
    if (error) fail(new Error(error));
    else succeed(value);
  });
  const ask = (...message) =>
    new Promise((...settle) => {
      child.stdin.write(`${toJson(message)}\n`);
      waiting.push(settle);
      holdOpen();
    });
  return { ask, stop: () => child.stdin.end() };
}

function fakeDate(now) {
  return class extends RealDate {
    static now = now;
    constructor(...given) {
      super(...(given.length ? given : [now()]));
    }
  };
}

export async function createExtensionTestHost(packageRoot, settings = {}) {
  const isUrl = String(packageRoot).startsWith("file:");
  const root = resolve(isUrl ? fileURLToPath(packageRoot) : packageRoot);
  const { workspace = mkdtempSync(join(tmpdir(), "workspace-")), sessionId = "test" } = settings;
  const { ask, stop } = startChecker();
  const start = await ask("start", root, workspace);
  const options = { ...start.options, ...settings.options };
  let now = 0;
  let nextTick = start.tickMs ?? Infinity;
  let activeWorkspace = null;
  let calls = 0;
  globalThis.Date = fakeDate(() => now);
  const extension = await load({ ...start, options }, `?load=${++loads}`);
  await ask("register", extension.registration);

  async function call(kind, name, given, signal = new AbortController().signal) {
    const input = await ask("prepare", kind, name, given);
    if (input === null) return {};
    const snapshot = { workspace, storeDir: workspace, sessionId, activeWorkspace };
    Object.assign(snapshot, { generation: 1, mode: "interactive", plugin: null });
    const frame = { id: ++calls, kind, name, input, snapshot };
    const answer = await extension.dispatch(frame, signal, (use) => ask("use_table", use));
    await ask("check", kind, name, answer);
    if (answer?.workspace) await move(answer.workspace.enter ?? null);
    return answer ?? (kind === "hook" ? {} : undefined);
  }

  async function observe(event) {
    const isWanted = extension.registration.event.includes(event.event);
    return isWanted ? call("event", event.event, event) : undefined;
  }

  async function move(to) {
    const from = activeWorkspace;
    if (from === to) return undefined;
    activeWorkspace = null;
    const left = from ? await observe({ event: "workspace_leave", workspace: from }) : undefined;
    activeWorkspace = to;
    return to ? observe({ event: "workspace_enter", workspace: to }) : left;
  }

  async function hook(event, { timeoutMs } = {}) {
    if (timeoutMs === undefined) return call("hook", event.point, event);
    const stopper = new AbortController();
    let timer;
    const late = new Promise((_, fail) => {
      timer = setTimeout(() => {
        fail(new Error(`The hook ${event.point} timed out after ${timeoutMs} ms.`));
        stopper.abort();
      }, timeoutMs);
    });
    const answer = call("hook", event.point, event, stopper.signal);
    return Promise.race([answer, late]).finally(() => clearTimeout(timer));
  }

  const tick = () => observe({ event: "tick", intervalMs: start.tickMs });
  const useAsTest = (use) => ask("use_table", use, true);
  return {
    observe,
    hook,
    tick,
    command: (name, args = "") => call("command", name, args),
    async tool(name, input) {
      const text = await ask("argument_problem", name, input ?? {});
      return text ? { text, isError: true } : call("tool", name, input ?? {});
    },
    action: (id, key) => call("action", id, { id, key, source: "panel" }),
    interview: (answer) => call("interview", answer.id, answer),
    leave: () => move(null),
    state: table("state", 0, useAsTest),
    store: table("store", 0, useAsTest),
    get now() {
      return now;
    },
    async advance(milliseconds) {
      const end = now + milliseconds;
      const outputs = [];
      for (; nextTick <= end; nextTick += start.tickMs) {
        now = nextTick;
        outputs.push(await tick());
      }
      now = end;
      return outputs;
    },
    async dispose() {
      try {
        await extension.dispatch({ kind: "dispose", input: "exit" });
      } finally {
        globalThis.Date = RealDate;
        stop();
      }
    },
  };
}

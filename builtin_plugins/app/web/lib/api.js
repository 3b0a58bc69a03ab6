// Talking to the server: requests, sockets that come back by themselves, and feeds.

const token = new URLSearchParams(location.search).get("token");
const FIRST_RETRY_MS = 200;
const LONGEST_RETRY_MS = 3000;
const UNREACHABLE = "clio-coder can't be reached. Is it still running, and your tunnel too?";

export async function api(method, path, body) {
  const headers = { authorization: `Bearer ${token}` };
  const response = await fetch(`/api${path}`, {
    method,
    headers,
    body: JSON.stringify(body),
  }).catch(() => {
    throw new Error(UNREACHABLE);
  });
  const isJson = response.headers.get("content-type") === "application/json";
  const value = await (isJson ? response.json() : response.text());
  if (!response.ok) throw new Error(isJson ? value.error : value);
  return value;
}

/** A socket that connects again whenever it is cut, until `signal` aborts. */
export function keepSocket(path, signal, { onopen, onmessage, onclose }) {
  let socket;
  let delay = FIRST_RETRY_MS;
  function connect() {
    if (signal.aborted) return;
    const address = new URL(`ws://${location.host}/api${path}`);
    address.searchParams.set("token", token);
    socket = new WebSocket(address);
    socket.binaryType = "arraybuffer";
    socket.addEventListener("open", () => onopen?.(), { signal });
    socket.addEventListener(
      "message",
      (event) => {
        delay = FIRST_RETRY_MS;
        onmessage(event.data);
      },
      { signal },
    );
    socket.addEventListener(
      "close",
      (event) => {
        onclose?.(event);
        delay = Math.min(delay * 1.5, LONGEST_RETRY_MS);
        setTimeout(connect, delay);
      },
      { signal },
    );
  }
  signal.addEventListener("abort", () => socket?.close());
  connect();
  return (message) => socket?.readyState === WebSocket.OPEN && socket.send(JSON.stringify(message));
}

/** The window's copy of a feed. A key such as "item:7" has the topic "item"; null removes one. */
export class Feed {
  #values = new Map();
  #events = new EventTarget();

  constructor(path, signal) {
    let isFirst;
    keepSocket(path, signal, {
      onopen: () => (isFirst = true),
      onclose: (event) => this.#tell("connection", { isUp: false, code: event.code }),
      onmessage: (text) => {
        const changes = JSON.parse(text);
        this.apply(isFirst ? this.#changesTo(new Map(changes)) : changes);
        if (isFirst) this.#tell("connection", { isUp: true });
        isFirst = false;
      },
    });
  }

  /** Take pairs of a key and its new value. */
  apply(changes) {
    for (const [key, value] of changes) {
      if (value === null) this.#values.delete(key);
      else this.#values.set(key, value);
      this.#tell(key.split(":")[0], value, key);
    }
    this.#tell("settled");
  }

  get(key) {
    return this.#values.get(key);
  }

  all(topic) {
    return [...this.#values]
      .filter(([key]) => key.startsWith(`${topic}:`))
      .map(([, value]) => value);
  }

  /** Listen to a topic, to "connection", or to "settled", which follows each batch of changes. */
  on(topic, listener, signal) {
    this.#events.addEventListener(topic, ({ detail }) => listener(...detail), { signal });
  }

  /** Call `refresh` now, whenever the server says that a list changed, and after a reconnection. */
  whenStale(list, refresh, signal) {
    let queue = Promise.resolve();
    let isQueued = false;
    const run = async () => {
      isQueued = false;
      if (!signal?.aborted) await refresh();
    };
    const again = () => {
      if (isQueued) return;
      isQueued = true;
      queue = queue.then(run).catch(reportError);
    };
    this.on("stale", (_, key) => key === `stale:${list}` && again(), signal);
    this.on("connection", ({ isUp }) => isUp && again(), signal);
    again();
    return again;
  }

  markStale(list) {
    this.#tell("stale", true, `stale:${list}`);
  }

  /** A connection begins with the whole state, of which we may know most. */
  #changesTo(whole) {
    const gone = [...this.#values.keys()].filter((key) => !whole.has(key));
    const changed = [...whole].filter(
      ([key, value]) => JSON.stringify(value) !== JSON.stringify(this.get(key)),
    );
    return [...gone.map((key) => [key, null]), ...changed];
  }

  #tell(topic, ...detail) {
    this.#events.dispatchEvent(new CustomEvent(topic, { detail }));
  }
}

export const appFeed = new Feed("/feed", new AbortController().signal);

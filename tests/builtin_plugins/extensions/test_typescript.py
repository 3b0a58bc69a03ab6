"""A package that knows only the published api 2, and nothing of the templates."""

from pathlib import Path

import pytest

from clio_coder.extension_host.interpreters import Interpreter
from clio_coder.extension_host.launch import _path_flags
from clio_coder.schemas.views import ViewCleared, ViewShown
from harness.extensions import need_node

MANIFEST = """
id: samples
version: 0.3.1
description: Keeps count of samples.
compatibility: {clio: ">=0.8.4-0"}
runtime:
  api: 2
  entrypoint: src/main.ts
  commands: [{name: bench, description: Go to the bench.}]
  hooks: [{on: before_tool, tools: [write], timeoutMs: 2000, onError: block}]
  tools:
    - name: log_sample
      description: Log a sample.
      actionClass: read
      inputSchema: {type: object, properties: {name: {type: string}}}
  access: [tool-args]
  state: {session: true}
  config: [{key: folder, type: string, default: raw, description: What to guard.}]
  workspaces:
    - {id: bench, title: Bench, regions: [islands], keys: [{key: c, action: clear, label: Clear}]}
"""
CODE = """
import type { ExtensionApi } from "@iowarp/clio-coder/extensions";
import { island } from "./views.ts";

export default async function (api: ExtensionApi): Promise<void> {
  api.tool("log_sample", async (input: { name: string }, ctx) => {
    const { value = [], version } = await ctx.state.get("names");
    const done = await ctx.state.set("names", [...value, input.name], { ifVersion: version });
    return { text: `Sample ${done.version}`, data: done };
  });
  api.handle("bench", async (_args, ctx) => ({
    text: "",
    workspace: { enter: "bench" },
    islands: (await ctx.state.get("names")).value.map(island),
  }));
  api.action("clear", ({ source }) => ({ text: source, islands: null }));
  api.hook("before_tool", ({ target }, ctx) =>
    target.workspacePath?.startsWith(`${ctx.options.folder}/`)
      ? { effects: [{ kind: "block_tool", reason: "It is raw data." }] }
      : undefined);
}
"""
VIEWS = """
export const island = (key: string) => ({
  key, title: key, tone: "info", view: { t: "progress", value: 1, max: 2, label: "dried" },
});
"""
TEST = """
import assert from "node:assert/strict";
import { test } from "node:test";
import { createExtensionTestHost } from "@iowarp/clio-coder/extensions/testing";

test("a sample is kept", async () => {
  const host = await createExtensionTestHost(new URL("..", import.meta.url).pathname);
  await host.tool("log_sample", { name: "a1" });
  assert.deepEqual(await host.state.get("names"), { value: ["a1"], version: 1 });
  await host.advance(5000);
  assert.equal(Date.now(), 5000);
  await host.dispose();
});
"""


async def test_a_package_written_for_api_2_runs_unchanged(clio, live):
    need_node(types=True)
    clio.write("samples/clio-coder-extension.yaml", MANIFEST)
    for name, text in {"main": CODE, "views": VIEWS, "main.test": TEST}.items():
        clio.write(f"samples/src/{name}.ts", text)
    assert "pass 1" in clio("extensions", "test", "samples").stdout
    clio("extensions", "install", "samples")

    assert (await live.call("extension_samples__log_sample", name="a1")).result.text.startswith(
        "Sample 1\n{"
    )
    assert "It is raw data." in (await live.call("write", path="raw/a", content="")).result.text
    await live.command("/ext:samples:bench")
    bench, island = (shown.view for shown in live.seen(ViewShown))
    assert (island.slot, island.title, island.body.label) == ("island", "a1", "dried")
    assert (await live.act(bench, "clear")).text == "leader"
    assert [cleared.view_id for cleared in live.seen(ViewCleared)] == [island.id]


@pytest.mark.parametrize(
    ("version", "flags"), [((20, 6), ["-r=/a,/b"]), ((20, 7), ["-r=/a", "-r=/b"])]
)
def test_each_node_is_given_its_folders_in_the_form_that_it_reads(version, flags):
    node = Interpreter(Path("node"), (), version)
    assert _path_flags(node, "-r", tuple(map(Path, ("/a", "/b", "/a", "/b/c")))) == flags

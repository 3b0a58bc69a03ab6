// What a project still needs for a campaign or a match, and the dialog that adds a check.

import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { button, field, form, notice, openDialog, submitButton } from "../lib/widgets.js";

export async function readProject() {
  // A faulty catalog must not hide the campaigns and matches that are there.
  const [repository, checks] = await Promise.all([
    api("GET", "/repository").catch((error) => error),
    api("GET", "/checks").catch((error) => error),
  ]);
  const problems = [repository, checks].filter((one) => one instanceof Error);
  let missing = "";
  if (!repository) missing = "This folder is not a git repository. Run git init, and commit.";
  else if (repository.head === null) missing = "This repository has no commit. Commit your files.";
  return {
    missing,
    problems: problems.map((error) => error.message),
    checks: checks instanceof Error ? [] : checks.map((check) => check.id),
  };
}

function askForCheck(added) {
  async function add(data) {
    await api("POST", "/checks", Object.fromEntries(data));
    dialog.close();
    added();
  }
  const text = (name, placeholder) => h("input", { name, placeholder, required: true });
  const dialog = openDialog(
    "Add a check",
    "It is saved in .clio-coder/verifiers.yaml, and runs in the sandbox.",
    form(
      "Add a check",
      add,
      [
        field("Name", text("name", "bench")),
        field(
          "Command",
          text("command", "python3 bench.py"),
          'It passes if it exits with 0. To measure, it prints JSON such as {"seconds": 1.5}.',
        ),
      ],
      submitButton("Add"),
    ),
  );
}

/** `withoutGit` and `withoutChecks` say what follows from each lack. */
export function needs({ missing, problems, checks }, { withoutGit, withoutChecks }, refresh) {
  const offer = button("Add a check", () => askForCheck(refresh), ".small");
  return [
    problems.map((text) => notice(text, "error")),
    missing && notice(`${missing} ${withoutGit}`, "warning"),
    !checks.length &&
      !problems.length &&
      notice(h(".spread", {}, `This project has no check. ${withoutChecks}`, offer), "warning"),
  ];
}

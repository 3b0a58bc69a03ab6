import shutil
import subprocess

import pytest

from harness import need

CASES = {
    "clio-coder conf": ["config", "configure"],
    "clio-coder targets re": ["remove", "rename"],
    "clio-coder run --auto": ["--autonomy"],
    "clio-coder run --json --autonomy ": ["default", "yolo"],
    "clio-coder completion z": ["zsh"],
}
# Each asks for the completions of the line in $LINE. zsh's own helpers only work at a prompt.
ASKING = {
    "bash": 'read -ra COMP_WORDS <<<"${LINE}_"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1));'
    'COMP_WORDS[COMP_CWORD]=${LINE##* }; _clio_coder; echo "${COMPREPLY[@]}"',
    "zsh": 'words=("${(@s: :)LINE}"); CURRENT=$#words; PREFIX=$words[-1];'
    "compadd() { print -- ${(M)found:#$PREFIX*} }; _clio_coder",
    "fish": 'complete -C "$LINE"',
}


@pytest.mark.parametrize("shell", ASKING)
def test_a_shell_completes_commands_options_and_their_values(clio, shell):
    program = need(shutil.which(shell), shell)
    script = clio("completion", shell).stdout + ASKING[shell]
    for line, expected in CASES.items():
        env = clio.env | {"LINE": line}
        done = subprocess.run(
            [program, "-c", script], env=env, cwd=clio.workspace, capture_output=True, text=True
        )
        assert sorted(done.stdout.split()) == expected, done.stderr

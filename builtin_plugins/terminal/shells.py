"""`clio-coder completion SHELL`: a script that knows every command and option."""

import shlex
from collections import defaultdict
from typing import Annotated, Literal

from typer import Argument

from clio_coder.kernel.bus import Bus
from clio_coder.kernel.command_line import HELP, PROGRAM, VERSION, build_parser, load_function
from clio_coder.kernel.main import BUILT_INS
from clio_coder.kernel.registry import Registry, import_plugins
from clio_coder.schemas import hooks

Table = dict[str, list[str]]
"""What may follow each run of command words, or such a run and an option with fixed values."""

# Each script finds the longest known run of words, and offers files where it has nothing else.
BASH = """\
_clio_coder_words() {
  case "$1" in
%s
    *) return 1;;
  esac
}
_clio_coder() {
  local known=clio-coder word offers
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    [[ $word != -* ]] && _clio_coder_words "$known $word" >/dev/null && known="$known $word"
  done
  word=${COMP_WORDS[COMP_CWORD]}
  if ! offers=$(_clio_coder_words "$known ${COMP_WORDS[COMP_CWORD-1]}"); then
    offers=$(_clio_coder_words "$known")
  fi
  if [[ $word == -* ]]; then
    COMPREPLY=($(compgen -W "$offers" -- "$word"))
  else
    COMPREPLY=($(compgen -W "$offers" -X '-*' -- "$word"))
  fi
}
complete -o default -F _clio_coder clio-coder"""
ZSH = """\
_clio_coder_words() {
  case "$1" in
%s
    *) return 1;;
  esac
}
_clio_coder() {
  local known=clio-coder word offers
  for word in "${(@)words[2,CURRENT-1]}"; do
    [[ $word != -* ]] && _clio_coder_words "$known $word" >/dev/null && known="$known $word"
  done
  offers=$(_clio_coder_words "$known $words[CURRENT-1]") || offers=$(_clio_coder_words "$known")
  local -a found=(${=offers})
  [[ $PREFIX == -* ]] || found=(${found:#-*})
  compadd -a found || _files
}
compdef _clio_coder clio-coder"""
FISH = """\
function __clio_coder_words
  switch $argv[1]
%s
    case '*'; return 1
  end
end
function __clio_coder
  set -l known clio-coder
  set -l words (commandline -opc)
  for word in (string match -v -- '-*' $words[2..])
    __clio_coder_words "$known $word" >/dev/null; and set known "$known $word"
  end
  __clio_coder_words "$known $words[-1]"; or __clio_coder_words $known
end
complete -c clio-coder -a '(__clio_coder)'"""


async def completion(
    bus: Bus, shell: Annotated[Literal["bash", "zsh", "fish"], Argument(help="Your shell.")]
) -> None:
    """Print a completion script. Save it where your shell loads those, or source it."""
    case = "    case {}; printf '%s\\n' {}" if shell == "fish" else "    {}) printf '%s\\n' {};;"
    cases = (case.format(shlex.quote(run), shlex.join(words)) for run, words in _table().items())
    print({"bash": BASH, "zsh": ZSH, "fish": FISH}[shell] % "\n".join(cases))


def _table() -> Table:
    registry = Registry(import_plugins(BUILT_INS))
    table: Table = defaultdict(list)
    for flag in (HELP, VERSION, *(flag for _, flag in registry.gather(hooks.flags))):
        table[PROGRAM] += flag.names
    for owner, command in registry.gather(hooks.commands):
        if command.hidden or command.unparsed:
            continue
        run = PROGRAM
        for word in command.words.split():
            table[run].append(word)
            run = f"{run} {word}"
        table[run].append("--help")
        for option in build_parser(load_function(registry, owner, command)).params:
            values = list(map(str, getattr(option.type, "choices", ())))
            if option.param_type_name == "argument":
                table[run] += values
            elif not option.hidden:
                table[run] += option.opts
                table |= {f"{run} {name}": values for name in option.opts if values}
    return {run: sorted(set(words)) for run, words in table.items()}

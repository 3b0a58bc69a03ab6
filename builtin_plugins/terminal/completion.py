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
"""What may follow each prefix of a command, or a prefix and an option with fixed values."""

# Each script finds the longest known prefix, and offers files where it has nothing else.
SH_TABLE = """\
_clio_coder_words() {
  case "$1" in
%s
    *) return 1;;
  esac
}
"""
BASH = """\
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


async def print_script(
    bus: Bus, shell: Annotated[Literal["bash", "zsh", "fish"], Argument(help="Your shell.")]
) -> None:
    """Print a completion script. Save it where your shell loads those, or source it."""
    case = "    case {}; printf '%s\\n' {}" if shell == "fish" else "    {}) printf '%s\\n' {};;"
    cases = (case.format(shlex.quote(key), shlex.join(words)) for key, words in _table().items())
    script = {"bash": SH_TABLE + BASH, "zsh": SH_TABLE + ZSH, "fish": FISH}[shell]
    print(script % "\n".join(cases))


def _table() -> Table:
    registry = Registry(import_plugins(BUILT_INS))
    table: Table = defaultdict(list)
    for flag in (HELP, VERSION, *(flag for _, flag in registry.gather(hooks.flags))):
        table[PROGRAM] += flag.names
    for owner, command in registry.gather(hooks.commands):
        if command.hidden or command.unparsed:
            continue
        prefix = PROGRAM
        for word in command.words.split():
            table[prefix].append(word)
            prefix = f"{prefix} {word}"
        table[prefix].append("--help")
        for option in build_parser(load_function(registry, owner, command)).params:
            values = list(map(str, getattr(option.type, "choices", ())))
            if option.param_type_name == "argument":
                table[prefix] += values
            elif not option.hidden:
                table[prefix] += option.opts
                table |= {f"{prefix} {name}": values for name in option.opts if values}
    return {prefix: sorted(set(words)) for prefix, words in table.items()}

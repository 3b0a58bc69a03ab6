"""How to serve one model on this machine."""

import re
from pathlib import Path

from clio_coder.builtin_plugins.local_model import machine
from clio_coder.builtin_plugins.local_model.header import Header, read_header
from clio_coder.builtin_plugins.local_model.settings import LocalModel
from clio_coder.schemas.bus import Data

USUAL_CONTEXT, LEAST_CONTEXT = 65_536, 4096
MOST_PROMPT_CACHE_MIB = 4096
SMALL_BYTES, WEAK_REPLY_TOKENS = 2e9, 256
CHAT_ML = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


class Plan(Data):
    options: tuple[str, ...]
    template: str | None
    """A chat template to use instead of the model's own."""
    reply_tokens: int | None


def plan_for(model: Path, settings: LocalModel) -> Plan:
    header, size = read_header(model), _size(model)
    spare = max(machine.memory_bytes() - size, 0)
    is_small = size < SMALL_BYTES
    template = template_with_tools(header.template, is_weak=is_small)
    options = {
        "--model": model,
        "--ctx-size": settings.context_window or context_for(header, spare),
        # One slot has the whole context. A question on the side parks the conversation in the
        # prompt cache, so it need not be read again.
        "--parallel": 1,
        "--cache-ram": min(spare // 8 // 2**20, MOST_PROMPT_CACHE_MIB),
    }
    if threads := settings.threads or machine.core_limit():
        options["--threads"] = threads
    # A small model that was never taught tools wanders when sampled, and may never stop.
    is_weak = is_small and template is not None
    if is_weak:
        options["--temp"] = 0
    words = tuple(str(word) for option in options.items() for word in option)
    return Plan(words, template, WEAK_REPLY_TOKENS if is_weak else None)


def context_for(header: Header, spare_bytes: int) -> int:
    affordable = spare_bytes // 3 // max(header.cache_bytes_per_token, 1) // 1024 * 1024
    return min(max(affordable, LEAST_CONTEXT), USUAL_CONTEXT, header.trained_context)


def template_with_tools(own: str, *, is_weak: bool) -> str | None:
    """Return the model's template taught to use tools, or None if it knows them already."""
    if re.search(r"\btools\b|\btool_calls\b", own):
        return None
    own = own or CHAT_ML
    # A template either refuses a system turn, or drops the roles that it doesn't name.
    refuses = re.search(r"raise_exception\(.(System role|Only user and assistant)", own)
    has_system_role = not refuses and ("system" in own or "'user'" not in own.replace('"', "'"))
    prelude = Path(__file__).with_name("tools.jinja").read_text().rstrip()
    facts = {"has_system_role": has_system_role, "is_weak": is_weak}
    lines = (f"{{%- set {name} = {str(value).lower()} -%}}" for name, value in facts.items())
    return "".join([*lines, prelude, own])


def _size(model: Path) -> int:
    stem, is_split, _ = model.name.partition("-00001-of-")
    if not is_split:
        return model.stat().st_size
    parts = (path for path in model.parent.iterdir() if path.name.startswith(f"{stem}-0"))
    return sum(part.stat().st_size for part in parts)

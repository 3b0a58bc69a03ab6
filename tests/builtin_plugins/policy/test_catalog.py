import pytest

from clio_coder.builtin_plugins.policy.catalog import dangerous, harmless, unsandboxed
from clio_coder.builtin_plugins.policy.catalog.rule import Rules, branch_after
from clio_coder.builtin_plugins.policy.shell.parser import parse
from harness.policy import context_in

RULES = [
    rule
    for module in (harmless, dangerous, unsandboxed)
    for kind in vars(module).values()
    if isinstance(kind, Rules)
    for rule in kind.all
]


def fits(rule, command, home):
    context = context_in(home, backend=None)
    for step in parse(command, context.workspace, context.user_folders.variables).steps:
        if Rules(rule).first(step, context):
            return True
        context.branch = branch_after(step, context)
    return False


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.id)
def test_a_rule_means_what_its_examples_say(rule, home):
    assert rule.matches
    assert rule.misses
    assert [command for command in rule.matches if not fits(rule, command, home)] == []
    assert [command for command in rule.misses if fits(rule, command, home)] == []

"""Failures that a person or a model can act on. They are shown as one message, never traced."""


class UserError(Exception):
    """Says what happened, what state things are in, and what to do next."""

    exit_code = 1


class UsageError(UserError):
    """The command line, or a name given on it, is wrong."""

    exit_code = 2


class BadValue(UsageError):
    """A value breaks a rule. The message names its option, and `in_form` its field in the app."""

    def __init__(self, option: str, field: str, rule: str, rule_in_form: str = "") -> None:
        super().__init__(f"{option} {rule}.")
        self.in_form = f"“{field}” {rule_in_form or rule}."


class NewerFormat(UserError):
    """Something stored carries a version that this release doesn't know."""

    def __init__(self, what: object) -> None:
        super().__init__(f"A newer clio-coder wrote {what}. It is unchanged. Upgrade this one.")


class WiringError(Exception):
    """A plugin broke its envelope, or the plugins don't fit together. Always a bug."""

"""The settings that routing acts on."""

from typing import Annotated, Literal

from msgspec import Meta

from clio_coder.schemas.settings import Section


class AllowSettings(Section):
    path = "safety"
    guarded = True

    allow: tuple[Annotated[str, Meta(min_length=1)], ...] = ()
    """Leading words of commands that skip the judge, such as `git push`. They lift no block."""


class ReviewSettings(Section):
    path = "safety.judge"
    guarded = True

    review: Literal["risky", "all"] = "risky"
    """With `all`, every call but a local read goes to the judge."""

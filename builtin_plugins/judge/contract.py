"""The judge's settings."""

from typing import Annotated

from msgspec import Meta

from clio_coder.schemas.settings import Section


class JudgeSettings(Section):
    path = "safety.judge"
    guarded = pins_route = True

    enabled: bool = True
    """Whether a model reviews calls. Without it, each call that needs a review goes to you."""
    target: str | None = None
    """The judge's target. With neither this nor `model`, your conversation's model judges."""
    model: str | None = None
    """The judge's model, at `target` or else at `chat.target`. By default the target's own."""
    timeout_seconds: Annotated[float, Meta(gt=0)] = 30
    """How long to wait for a verdict."""
    environment: tuple[str, ...] = ()
    """Sentences that tell the judge about your machines and services."""
    allow: tuple[str, ...] = ()
    """Sentences that name what the judge may allow without your word."""
    deny: tuple[str, ...] = ()
    """Sentences that name what the judge must block."""

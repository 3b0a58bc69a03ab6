"""The `localModel` settings."""

from typing import Annotated

from msgspec import Meta

from clio_coder.schemas.settings import Section


class LocalModel(Section):
    path = "localModel"
    # These are about the machine, and a project must not choose where gigabytes are written.
    guarded = True

    folder: Annotated[str, Meta(min_length=1)] = "models"
    """Absolute, or within our data folder."""
    context_window: Annotated[int, Meta(ge=512)] | None = None
    """In tokens. By default what the model was trained for and memory holds, up to 65,536."""
    threads: Annotated[int, Meta(ge=1, le=1024)] | None = None
    """By default every core that the container or job allows."""

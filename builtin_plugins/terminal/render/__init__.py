"""Text, Markdown and the nodes of views, turned into styled rows."""

"""The same engine on a developer's own checkout, with no service."""

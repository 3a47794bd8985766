"""Docker images: which a run may use, building them, and a repo's registries."""

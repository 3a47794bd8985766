"""CI as a tenant of the engine: a repo is the tenant, and `.dynwf/` at a commit is its code."""

"""Makes `run(event, step)` durable. It knows nothing of tenants, repos or sandboxes."""

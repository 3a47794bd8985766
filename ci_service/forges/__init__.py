"""Code hosts: webhooks in, reports out."""

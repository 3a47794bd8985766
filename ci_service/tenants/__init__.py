"""Tenants who upload their own workflow as source."""

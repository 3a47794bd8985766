"""The service. Pipelines import `dynwf`, never this package."""

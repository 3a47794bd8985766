"""The `dynwf` command."""

"""The commands that talk to a service. Their modules are loaded for `--help`, so they import nothing slow."""

"""Where a repo deploys to: the gate that a pipeline cannot edit away."""

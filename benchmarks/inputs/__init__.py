"""Generated repos, projects, workflows and histories."""

"""Starting services, and talking to them as their users do."""

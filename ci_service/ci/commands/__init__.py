"""`run_in_sandbox`: from a call in a step to a sealed layer."""

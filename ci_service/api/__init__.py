"""HTTP. A route parses, calls one function and formats."""

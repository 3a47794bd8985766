"""Each function that `__main__` lists measures one thing, and returns its figures."""

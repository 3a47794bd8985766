"""What a run keeps of its commands' files: artifacts to download, and the results of tests."""

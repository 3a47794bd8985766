"""A commit's files on disk, below all that commands write."""

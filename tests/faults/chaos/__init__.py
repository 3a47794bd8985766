"""Mixed pipelines on a service that is killed again and again. `run.py` tells the story."""

"""The Docker back end: commands in containers, the services beside them, and images."""

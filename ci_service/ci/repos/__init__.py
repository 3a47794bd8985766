"""The repos that the service builds: their names, their ids on the forge, and where they are fetched from."""

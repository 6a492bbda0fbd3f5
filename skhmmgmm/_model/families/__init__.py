"""Emission families: how an outcome depends on the state and the inputs."""

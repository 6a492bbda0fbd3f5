"""Emissions: how some target columns depend on the state and the inputs."""

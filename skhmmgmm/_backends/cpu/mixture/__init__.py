"""Passes of a mixture on the CPU."""

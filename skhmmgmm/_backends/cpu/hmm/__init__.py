"""Passes of a hidden Markov model on the CPU."""

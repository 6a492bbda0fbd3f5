"""Passes of a hidden Markov model on a torch device."""

"""Searching for the best optimum: starts, successive halving, moves and ascent."""

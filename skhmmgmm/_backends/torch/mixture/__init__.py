"""Passes of a mixture on a torch device."""

"""Passes from parameters and a block of rows to statistics that add up."""

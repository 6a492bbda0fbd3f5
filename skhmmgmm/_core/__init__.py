"""Cores: one pass from parameters and rows to statistics that add up."""

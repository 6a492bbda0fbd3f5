"""Fitting: starts, steps and convergence."""

"""Compilation, threads and array types, which every layer uses."""

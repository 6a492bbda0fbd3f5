"""The Dask core: it maps an in-memory core over partitions and adds up the results.

Dask is imported inside functions, so that data in memory never pays for it.
"""

"""Models: parameters, priors and updates, on small float64 arrays."""

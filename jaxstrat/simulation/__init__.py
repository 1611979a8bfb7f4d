"""Monte Carlo studies: grids, the store, clusters and performance measures."""

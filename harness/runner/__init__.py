"""Grids, their cells, the cache, and the running and verifying of them."""

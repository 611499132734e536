"""Agglomerative clustering. `routes` picks an algorithm and a way to hold the clusters."""

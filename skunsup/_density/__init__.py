"""Density-based clustering: HDBSCAN."""

"""Pairwise distances of every kind."""

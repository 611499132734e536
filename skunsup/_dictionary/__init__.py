"""Sparse dictionary learning."""

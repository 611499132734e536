"""Spanning trees, dendrograms and their cuts."""

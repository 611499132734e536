"""Compilation, and the explicit vectors that kernels are written in."""

"""Matrix products, linear maps and small solvers."""

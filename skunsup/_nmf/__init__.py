"""Non-negative matrix factorisation: X is close to W @ H. Solvers hold H transposed, as `Ht`."""

"""The pool of threads, the limits on BLAS, and the planner of tasks."""

"""k-means: seeding, Lloyd's algorithm, and the repair of its local minima."""

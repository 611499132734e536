"""The index that rates a partition, and the choice among candidates."""

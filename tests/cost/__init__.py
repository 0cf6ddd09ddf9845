"""The cost sweep: compile-time and memory bounds for every op."""

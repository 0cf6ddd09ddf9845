"""The primitives, by family: output types, derivative rules and implementations in JAX and NumPy."""

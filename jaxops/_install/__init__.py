"""`jaxops.install()`: lowering rules that run JAX's own primitives on jaxops' implementations."""

"""jaxops on a GPU: tested and timed on a card, or compiled for one on a machine that has none. See docs/gpu.md."""

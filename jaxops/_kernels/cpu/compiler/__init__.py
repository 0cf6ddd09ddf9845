"""Numba, configured for a short compile time. `target` translates Python to LLVM IR, and `backend` IR to code."""

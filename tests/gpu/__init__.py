"""The tools for GPUs, and the programs that XLA compiles for one."""

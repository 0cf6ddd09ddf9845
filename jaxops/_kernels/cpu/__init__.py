"""CPU kernels, compiled by Numba. `define_cpu_kernel` names the module of each implementation."""

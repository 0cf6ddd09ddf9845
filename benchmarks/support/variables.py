"""The environment variables of a timing run. The libraries read them on import, so import this module first."""

import os

# Either of these restricts NumPy's BLAS to slower code than the processor supports.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
# Paddle uses one thread by default.
os.environ.setdefault("OMP_NUM_THREADS", str(os.process_cpu_count()))
# Each timing round waits for idle threads to stop spinning. These shorten the spin from 200 ms to about 10 ms.
os.environ.setdefault("KMP_BLOCKTIME", "10")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "25")
# On a GPU, JAX would otherwise preallocate 75% of the memory, which the peers need.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

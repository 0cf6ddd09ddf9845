"""The size of XLA's CPU thread pool."""

import os

THREAD_COUNT = os.process_cpu_count() or 1

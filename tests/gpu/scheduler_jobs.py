"""Jobs for test_scheduler.py. Workers import this module, so it imports neither JAX nor pytest."""

import os
import time


def return_process_id(acquire_device):
    return {"process_id": os.getpid()}


def raise_error(acquire_device):
    raise RuntimeError("out of memory")


def exit_process(acquire_device):
    os._exit(7)


def hang_on_device(acquire_device):
    acquire_device()
    time.sleep(600)


def record_intervals(acquire_device, preparation_seconds):
    start_time = time.monotonic()
    time.sleep(preparation_seconds)
    preparation_interval = start_time, time.monotonic()
    is_exclusive, start_time = acquire_device(), time.monotonic()
    time.sleep(0.05)
    return {"preparation": preparation_interval, "timing": (start_time, time.monotonic()), "is_exclusive": is_exclusive}

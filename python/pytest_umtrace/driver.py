"""Waits for the GPU, for `--umtrace-sync`."""

import ctypes
import os


def wait_for_current_context() -> None:
    """Neither loads the driver nor makes a context. umtrace sees any fault that the wait returns."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return
    context = ctypes.c_void_p()
    if driver.cuCtxGetCurrent(ctypes.byref(context)) == 0 and context:
        driver.cuCtxSynchronize()

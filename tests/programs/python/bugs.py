"""`bugs.py NAME` has one bug. The tests find lines by their comments."""

import ctypes
import sys

import gpu


def overflow() -> None:
    data = gpu.allocate(1024)  # allocation
    gpu.clear(data, 1025)  # overflow


def fault() -> None:
    data = gpu.allocate(1024)
    gpu.extension().launch_stray_write(data)  # faulty launch
    gpu.wait()


def race() -> None:
    data = gpu.allocate(1024)
    gpu.extension().launch_fill(data, gpu.new_stream())  # racing launch
    gpu.download(data, 1024)  # racing copy


def extension() -> None:
    gpu.extension().clear_both(gpu.allocate(1024))  # extension


def managed() -> None:
    data = gpu.allocate_managed(1024)
    gpu.extension().launch_fill(data, None)
    ctypes.memset(data, 0, 1)  # early touch


globals()[sys.argv[1]]()  # dispatch

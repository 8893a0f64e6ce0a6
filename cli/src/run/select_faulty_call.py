"""Runs inside gdb: when the shim raises SIGTRAP, selects the user's frame that made the faulty call."""

import os
import re
from collections.abc import Iterator

import gdb

CUDA_SOURCE = re.compile(r"/cuda[a-z_]*\.h$|/crt/[a-z_]+\.h$|\.stub\.c$")
LAUNCH_STUB = "__device_stub_"
SIGTRAP = 5
SI_TKILL = -6


def frames() -> Iterator[gdb.Frame]:
    frame = gdb.newest_frame()
    while frame is not None:
        yield frame
        frame = frame.older()


def library(frame: gdb.Frame) -> str:
    return os.path.basename(gdb.solib_name(frame.pc()) or "")


def is_users(frame: gdb.Frame) -> bool:
    table = frame.find_sal().symtab
    # nvcc gives the wrapper around a launch stub the line of the kernel's definition.
    in_launch = any(LAUNCH_STUB in (near.name() or "") for near in (frame, frame.newer()) if near is not None)
    return table is not None and not CUDA_SOURCE.search(table.fullname()) and not in_launch


def select_faulty_call(_event: gdb.StopEvent) -> None:
    # gdb's event does not tell a raised SIGTRAP from a step.
    signal = gdb.parse_and_eval("$_siginfo")
    if (int(signal["si_signo"]), int(signal["si_code"])) != (SIGTRAP, SI_TKILL):
        return
    stack = list(frames())
    shim_depths = [depth for depth, frame in enumerate(stack) if library(frame).startswith("libumtrace")]
    callers = stack[shim_depths[-1] + 1 :] if shim_depths else []
    if callers:
        candidates = (frame for frame in callers if not library(frame).startswith("libc.so"))
        next(filter(is_users, candidates), callers[0]).select()
        gdb.execute("frame")


gdb.events.stop.connect(select_faulty_call)

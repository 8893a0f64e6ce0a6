"""Allocates 1, 2, 3... bytes from many kinds of frame, and prints the interpreter's own view of each stack as JSON."""

import asyncio
import ctypes
import json
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

import gpu

stacks: list[list[dict[str, object]]] = []


def describe(frame: FrameType | None) -> list[dict[str, object]]:
    frames: list[dict[str, object]] = []
    while frame is not None:
        name = getattr(frame.f_code, "co_qualname", frame.f_code.co_name)
        frames.append({"function": name, "file": frame.f_code.co_filename, "line": frame.f_lineno})
        frame = frame.f_back
    return frames


def probe(runtime: ctypes.CDLL = gpu.runtime) -> None:
    place, size = ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(len(stacks) + 1)
    stacks.append((describe(sys._getframe()), runtime.cudaMalloc(place, size))[0])


class Buffer:
    probe()

    def __init__(self) -> None:
        probe()

    def __del__(self) -> None:
        probe()


def generator() -> Iterator[None]:
    probe()
    yield
    probe()


async def coroutine() -> None:
    await asyncio.sleep(0)
    probe()


def recurse(depth: int) -> None:
    return recurse(depth - 1) if depth else probe()


def tracer(*_: object) -> Any:
    return tracer


def compete() -> None:
    while not done:
        exec("[str(n) for n in range(100)]")


done = False
threading.Thread(target=compete).start()
sys.setswitchinterval(1e-4)

probe(ctypes.PyDLL(gpu.runtime._name))
list(generator())
asyncio.run(coroutine())
list(map(recurse, [0, 3, 200]))
thread = threading.Thread(target=probe)
thread.start()
thread.join()
sys.settrace(tracer)
recurse(1)
sys.settrace(None)
done = True

# Enough for the interpreter to specialise the calls.
for _ in range(100):
    Buffer()
for name in ["größe", "размер", "𠀀"]:
    exec(compile(f"def {name}():\n probe()\n{name}()", f"{name}.py", "exec"))
exec("for _ in 'ab':\n probe()" + "\n" * 5000 + " [" + "_," * 300 + "probe()]")
# Each of these is freed in time for the next to take its address.
for number in range(50):
    exec(compile("\n" * (number % 5) + "probe()", f"cell{number // 10}.py", "exec"))

print(json.dumps(stacks))

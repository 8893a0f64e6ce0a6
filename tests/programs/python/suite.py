"""Tests for `pytest --umtrace` to judge. Those named `guilty` must fail, and no others."""

import subprocess
import sys
from collections.abc import Iterator

import gpu
import pytest


def test_clean_before() -> None:
    gpu.clear(gpu.allocate(16), 16)


def test_guilty_overflow() -> None:
    gpu.clear(gpu.allocate(16), 17)


@pytest.mark.parametrize("size", [16, 17, 15, 18], ids=["clean_a", "guilty_a", "clean_b", "guilty_b"])
def test_sized(size: int) -> None:
    gpu.clear(gpu.allocate(16), size)


def test_guilty_and_raising() -> None:
    gpu.clear(gpu.allocate(16), 19)
    raise RuntimeError("its own failure")


@pytest.mark.xfail
def test_guilty_despite_xfail() -> None:
    gpu.clear(gpu.allocate(16), 20)
    raise RuntimeError


@pytest.fixture
def bad_teardown() -> Iterator[None]:
    yield
    gpu.clear(gpu.allocate(16), 21)


def test_guilty_fixture(bad_teardown: None) -> None:
    pass


def test_clean_but_warned() -> None:
    data = gpu.allocate(1024)
    gpu.extension().launch_fill(data, gpu.new_stream())
    gpu.download(data, 1024)
    gpu.wait()


def test_clean_after() -> None:
    gpu.clear(gpu.allocate(16), 16)


def test_unfinished_launch() -> None:
    gpu.extension().launch_fill(gpu.allocate(1024), None)


class TestLateFault:
    def test_guilty_launch(self) -> None:
        gpu.extension().launch_stray_write(gpu.allocate(16))

    def test_clean_wait(self) -> None:
        gpu.wait()

    def test_clean_wait_again(self) -> None:
        gpu.wait()


def test_child_process() -> None:
    subprocess.run([sys.executable, "-c", "import gpu; gpu.clear(gpu.allocate(16), 17)"], check=True)

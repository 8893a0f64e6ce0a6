"""`pytest --umtrace`: fails the test that caused a CUDA error. See docs/python.md."""

from argparse import Namespace
from collections.abc import Generator

import pytest

from .checker import Checker
from .relaunch import relaunch
from .shim import Shim


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("umtrace")
    group.addoption("--umtrace", action="store_true", help="check CUDA calls, and fail the test that causes an error")
    group.addoption(
        "--umtrace-sync", action="store_true", help="the same, and wait for the GPU after each test to place faults"
    )


def _is_wanted(options: Namespace) -> bool:
    return bool(options.umtrace or options.umtrace_sync)


# As the outermost wrapper, this runs before pytest redirects the standard streams or imports a conftest.py.
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    if _is_wanted(early_config.known_args_namespace) and Shim.find() is None:
        relaunch(early_config)
    yield


def pytest_configure(config: pytest.Config) -> None:
    if not _is_wanted(config.option):
        return
    shim = Shim.find()
    if shim is None:
        raise pytest.UsageError("--umtrace: the plugin was loaded too late to restart; use `umtrace run pytest ...`")
    config.pluginmanager.register(Checker(shim, config), "umtrace-checker")

"""Turns findings into test results."""

import warnings
from collections.abc import Generator
from typing import Any

import pytest

from .blame import Blame, Charge
from .driver import wait_for_current_context
from .shim import Shim

WORKER_OUTPUT_KEY = "umtrace_late_errors"
# The name under which errors from outside any test are reported.
NO_TEST = "umtrace::outside any test"


class UmtraceWarning(UserWarning):
    """A probable bug in a CUDA call."""


class Checker:
    def __init__(self, shim: Shim, config: pytest.Config) -> None:
        self._blame = Blame(shim)
        self._config = config
        # Errors of tests whose results are already out, as node id and text.
        self._late: list[tuple[str, str]] = []

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        self._defer(self._blame.settle(item.nodeid))
        yield

    # Outermost, so that an xfail mark does not turn the failure back.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, None]:
        report: pytest.TestReport = (yield).get_result()
        if self._config.option.umtrace_sync:
            wait_for_current_context()
        charges = self._blame.settle(None if report.when == "teardown" else item.nodeid)
        errors = [charge for charge in charges if charge.is_error and charge.test == item.nodeid]
        self._defer([charge for charge in charges if charge not in errors])
        if not errors:
            return
        text = "\n\n".join(error.text for error in errors)
        for error in errors:
            # The library has printed it too.
            report.sections = [(title, output.replace(f"{error.text}\n\n", "")) for title, output in report.sections]
        report.sections = [section for section in report.sections if section[1]]
        if report.failed and hasattr(report.longrepr, "addsection"):
            report.longrepr.addsection("umtrace", text)  # type: ignore[union-attr]
        else:
            report.longrepr = f"{report.longrepr}\n\n{text}" if report.failed else text
            report.outcome = "failed"
            vars(report).pop("wasxfail", None)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self) -> Generator[None, None, None]:
        yield
        self._defer(self._blame.settle(None))
        # An xdist worker may report only the test that it is running, so it leaves these to the controller.
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput[WORKER_OUTPUT_KEY] = self._late
            return
        for test, text in dict.fromkeys(self._late):
            path, _, name = test.partition("::")
            report = pytest.TestReport(test, (path, None, name), {}, "failed", text, "teardown")
            self._config.hook.pytest_runtest_logreport(report=report)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._late += getattr(node, "workeroutput", {}).get(WORKER_OUTPUT_KEY, [])

    def _defer(self, charges: list[Charge]) -> None:
        """Deals with what does not fail the running test."""
        for charge in charges:
            test = charge.test or NO_TEST
            if charge.is_error:
                self._late.append((test, charge.text))
            else:
                # Past the warning filters, which could raise it inside pytest or against another test.
                warning = warnings.WarningMessage(UmtraceWarning(charge.text), UmtraceWarning, "umtrace", 0)
                self._config.hook.pytest_warning_recorded.call_historic(
                    kwargs={"warning_message": warning, "when": "runtest", "nodeid": test, "location": None}
                )

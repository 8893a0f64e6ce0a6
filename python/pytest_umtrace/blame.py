"""Works out which test caused each finding.

CUDA reports a kernel's fault to whichever call next waits, which may be in a later test. So a new finding belongs to
the test that made the call it is placed at. A repeat belongs to the test that is running.
"""

from bisect import bisect_right
from dataclasses import dataclass

from .shim import Finding, Shim

# Their count also rises with each innocent call that gets the sticky error.
ECHOING_RULES = {"kernel-fault"}


@dataclass(frozen=True)
class Charge:
    test: str | None
    """A node id, or None for calls outside any test."""
    is_error: bool
    text: str


class Blame:
    def __init__(self, shim: Shim) -> None:
        self._shim = shim
        self._seen: dict[int, Finding] = {}
        self._was_checking = True
        # Each span of calls: the number of its first, and the test that made them.
        self._starts = [0]
        self._tests: list[str | None] = [None]

    def settle(self, next_test: str | None) -> list[Charge]:
        """Returns what is new since the last time. Calls from now on are `next_test`'s."""
        state, running = self._shim.state(), self._tests[-1]
        charges = []
        for finding in state.findings:
            before = self._seen.get(finding.id)
            if before is None or before.severity != finding.severity:
                test = self._tests[bisect_right(self._starts, finding.call) - 1]
            elif finding.count > before.count and finding.rule not in ECHOING_RULES:
                test = running
            else:
                continue
            self._seen[finding.id] = finding
            charges.append(Charge(test, finding.severity == "error", self._shim.text(finding)))
        if self._was_checking and not state.checking:
            self._was_checking = False
            charges.append(Charge(None, True, "checking was turned off, so later tests were not checked"))
        if next_test != running:
            self._starts.append(max(state.calls, self._starts[-1]))
            self._tests.append(next_test)
        return charges

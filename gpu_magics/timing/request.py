"""What any timing may ask for besides the time: a name, params, a baseline, throughput."""

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Number, Real

from gpu_magics import libraries
from gpu_magics.cuda.driver.contexts import contexts_in_use
from gpu_magics.cuda.hardware import hardware
from gpu_magics.display.blocks import Note
from gpu_magics.errors import BadType, BadValue
from gpu_magics.timing import named_results
from gpu_magics.timing.result import Result
from gpu_magics.timing.uncertainty import speedup

Amount = float | Callable[[], float] | None  # a function is called after the run
Baseline = str | Result | None
Params = Mapping[str, object] | None


class Request:
    """Checked before any work starts."""

    def __init__(self, name: str, params: Params, baseline: Baseline, bytes: Amount, flops: Amount) -> None:
        if not isinstance(name, str):
            raise BadType(f"name must be a string, not {type(name).__name__}")
        self.name, self.params = name, _plain_params({} if params is None else params)
        amounts = {"bytes": bytes, "flops": flops}
        self._amounts = {
            what: amount if callable(amount) else _positive(what, amount)
            for what, amount in amounts.items()
            if amount is not None
        }
        if not isinstance(baseline, str | Result | None):
            raise BadType(f"baseline must be a name or an earlier result, not {type(baseline).__name__}")
        self._baseline = (
            named_results.find(baseline, self.params)
            if isinstance(baseline, str)
            else baseline and named_results.entry_of(baseline)
        )

    def complete(self, result: Result, devices: Sequence[int] = ()) -> None:
        """Add the figures that were asked for, and remember the result. `devices` did the work, if known."""
        for what, amount in self._amounts.items():
            try:
                setattr(result, what, _positive(what, amount()) if callable(amount) else amount)
            except Exception as error:  # the time is worth more than the figure that was to go beside it
                result._notes.append(
                    Note(f"No throughput: {what} could not be worked out: {error}", "warning")
                )
        if result.bytes is not None and result.elapsed is not None:
            devices = devices or list({context.device for context in contexts_in_use()})
            result.peak_bandwidth = hardware(devices[0]).peak_bandwidth if len(devices) == 1 else None
        if self._baseline:
            theirs, ours = self._baseline.estimates, result._estimates()
            clocks: list[str] = [clock for clock in ("elapsed", "busy") if clock in theirs and clock in ours]
            if "elapsed" not in clocks and "wall" in theirs and "wall" in ours:
                clocks.insert(0, "wall")
            result.baseline = self._baseline.name or "the baseline"
            result.speedups = {c: change for c in clocks if (change := speedup(theirs[c], ours[c]))}
        if result.name:
            named_results.remember(result)


def _positive(what: str, amount: object) -> float:
    if not isinstance(amount, Real) or isinstance(amount, bool):
        raise BadType(f"{what} must be a number, not {type(amount).__name__}")
    if not 0 < float(amount) < math.inf:
        raise BadValue(f"{what} must be above zero and finite, not {amount}")
    return float(amount)


def _plain_params(params: Mapping[str, object]) -> dict[str, object]:
    if not isinstance(params, Mapping) or not all(isinstance(key, str) for key in params):
        raise BadType("params must be a dict with names for keys, such as {'n': 1024}")
    for key in params:
        if key in ("name", *named_results.FIGURES):
            raise BadValue(f"a param cannot be called {key!r}: timings() has a column of that name")
    return {key: _plain(key, value) for key, value in params.items()}


def _plain(key: str, value: object) -> object:
    """A value that can be hashed and pickled, and holds nothing of the user's."""
    if isinstance(value, Number | str | None):
        return value
    if isinstance(value, tuple | list):
        return tuple(_plain(key, item) for item in value)
    if libraries.library_of(type(value)):
        raise BadType(f"param {key!r} is an array; give its size or shape instead")
    return str(getattr(value, "__name__", value))

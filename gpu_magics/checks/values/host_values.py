"""Picks out the numbers and host arrays that a line has copied from the device, as `.item()` does.

Other values on the host are left alone, because NaN is an ordinary mark for missing data there.
"""

from collections.abc import Mapping
from weakref import WeakValueDictionary

from gpu_magics.checks.lines.bytecode import Outline
from gpu_magics.libraries.conventions import COPIES_TO_HOST


class HostValues:
    def __init__(self) -> None:
        self._arrays: WeakValueDictionary[int, object] = WeakValueDictionary()  # by id
        self._numbers: dict[int, object] = {}
        self._copying = self._deliberate = False

    def remember(self, values: Mapping[str, object]) -> None:
        """Treat these values as old from now on."""
        for value in values.values():
            if not isinstance(value, float | complex):
                self._arrays[id(value)] = value
            elif not abs(value) < float("inf"):
                self._numbers[id(value)] = value

    def copied_by(self, code: Outline, line: int, values: Mapping[str, object]) -> dict[str, object]:
        # A statement can span lines, so both flags last until one ends.
        self._copying |= not COPIES_TO_HOST.isdisjoint(code.names.get(line, ()))
        self._deliberate |= line in code.spell_nonfinite
        wanted = self._copying and not self._deliberate
        if line in code.statement_ends:
            self._copying = self._deliberate = False
        old = {*self._arrays, *self._numbers} if wanted else set()
        return {name: value for name, value in values.items() if wanted and id(value) not in old}

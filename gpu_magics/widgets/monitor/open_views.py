"""The monitor's open views. A closing tab does not tell the kernel, so each view must renew its lease."""

LEASE_SECONDS = 150.0  # a browser lets a hidden tab run its timers only once a minute


class OpenViews:
    """A lease runs down only between cells, because a view's messages may have to wait during a cell."""

    def __init__(self, now: float) -> None:
        self._now, self._idle = now, 0.0
        self._leases: dict[str, tuple[str, float]] = {}  # each view's page, and `_idle` at its last message
        self._first_page: str | None = None
        self._displayed = False  # a monitor that was never displayed keeps sampling, for its `history`

    def advance(self, now: float, *, idle: bool) -> None:
        if idle:
            self._idle += now - self._now
        self._now = now

    def expect(self) -> None:
        """Give a lease to a view that was just displayed, and has sent no message yet."""
        self.renew("", "")

    def renew(self, view: str, page: str) -> None:
        self._displayed = True
        self._first_page = self._first_page or page
        self.remove("")
        self._leases[view] = (page, self._idle)

    def remove(self, view: str) -> None:
        self._leases.pop(view, None)

    def pages(self) -> set[str]:
        return {page for page, idle in self._leases.values() if self._idle - idle <= LEASE_SECONDS}

    @property
    def all_closed(self) -> bool:
        return self._displayed and not self.pages()

    @property
    def reloaded(self) -> bool:
        """Whether a view is on another page than the one that ran the cell."""
        return bool(self.pages() - {"", self._first_page})

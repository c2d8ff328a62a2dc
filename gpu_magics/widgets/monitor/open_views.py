"""Who is still looking. A tab that closes tells the kernel nothing, so each view must keep asking."""

LEASE_SECONDS = 150.0  # a browser lets a hidden tab run its timers only once a minute


class Audience:
    """Only time between cells counts against a view: while a cell runs, its messages may be waiting."""

    def __init__(self, now: float) -> None:
        self._now, self._idle = now, 0.0
        self._heard: dict[str, tuple[str, float]] = {}  # each view's page, and the idle time when it spoke
        self._first_page: str | None = None
        self.expected = False  # until a view is, the monitor is there for its `history`

    def pass_time(self, now: float, *, idle: bool) -> None:
        self._idle += (now - self._now) * idle
        self._now = now

    def expect(self) -> None:
        """The widget has been displayed, and its view has yet to speak."""
        self.expected = True
        self._heard[""] = ("", self._idle)

    def hear(self, view: str, page: str) -> None:
        self.expected = True
        self._first_page = self._first_page or page
        self._heard.pop("", None)
        self._heard[view] = (page, self._idle)

    def leave(self, view: str) -> None:
        self._heard.pop(view, None)

    def pages(self) -> set[str]:
        return {page for page, idle in self._heard.values() if self._idle - idle <= LEASE_SECONDS}

    @property
    def gone(self) -> bool:
        return self.expected and not self.pages()

    @property
    def reloaded(self) -> bool:
        """Whether a view is on another page than the one that ran the cell."""
        return bool(self.pages() - {"", self._first_page})

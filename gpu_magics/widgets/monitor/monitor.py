"""The live monitor: a sampler thread, the notebook's cells, and the messages to and from the page."""

import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from numbers import Real
from time import time
from typing import Any
from weakref import WeakValueDictionary

import traitlets

from gpu_magics.display.blocks import Block
from gpu_magics.display.dataframes import DataFrame
from gpu_magics.errors import BadType, BadValue
from gpu_magics.host.background_reads import background_read
from gpu_magics.host.notebook import CellRun
from gpu_magics.memory.cluster.poll import ClusterPoll
from gpu_magics.memory.live.history import Track
from gpu_magics.memory.live.largest_variables import largest_variables
from gpu_magics.memory.live.local import LocalReader
from gpu_magics.memory.live.recording import Recording
from gpu_magics.memory.live.samples import Sample
from gpu_magics.memory.report.advice import hidden_advice
from gpu_magics.memory.report.release import release_memory
from gpu_magics.memory.sampler import Sampler
from gpu_magics.widgets.monitor import messages, static
from gpu_magics.widgets.monitor.open_views import OpenViews
from gpu_magics.widgets.monitor.picture_schedule import PictureSchedule
from gpu_magics.widgets.notebook_widget import COMMON_SCRIPTS, NotebookWidget, script

SHORTEST_INTERVAL, DEFAULT_INTERVAL, LONGEST_INTERVAL = 0.01, 0.2, 60.0
_HEARTBEAT_SECONDS = 1.0  # during a cell the kernel answers no request, so it must show that it is alive


class MemoryMonitor(NotebookWidget):
    """A live chart of each GPU's memory by owner, with the notebook's cells on its time axis.

    It takes a sample every `interval` seconds, and before and after each cell. It never initializes CUDA or
    waits for the GPU. With `client`, a `distributed.Client`, it samples that Dask cluster, at most once a
    second. `device` limits it to one of this machine's GPUs. After it is displayed, it samples while a view
    of it is open. A monitor that is never displayed samples until `close()`.
    """

    _esm = script(
        *COMMON_SCRIPTS,
        *(f"monitor/{part}.js" for part in ("connection", "chart", "card", "table", "monitor")),
    )
    _css = script("common.css", "monitor/monitor.css")
    # State that seldom changes. Samples are sent as messages, which are not saved with the notebook.
    _sources: Any = traitlets.List().tag(sync=True)
    _status: Any = traitlets.Dict().tag(sync=True)

    def __init__(
        self, interval: float = DEFAULT_INTERVAL, client: Any = None, *, device: int | None = None
    ) -> None:
        if not isinstance(interval, (float, Real)) or isinstance(interval, bool):
            raise BadType(f"the interval is a number of seconds, not {type(interval).__name__}")
        if not SHORTEST_INTERVAL <= interval <= LONGEST_INTERVAL:
            raise BadValue(f"the interval is {SHORTEST_INTERVAL} to {LONGEST_INTERVAL:.0f} s, not {interval}")
        if client is not None and device is not None:
            raise BadValue("a device can be chosen on this machine, not in a cluster")
        self._cluster = None if client is None else ClusterPoll(client)
        self._read: Callable[[], Sample] = self._cluster.sample if self._cluster else LocalReader(device)
        first = self._read()
        super().__init__()
        self._interval = float(interval)
        self._lock = threading.RLock()
        self._recording = Recording(time())
        self._views = OpenViews(self._recording.began)
        self._sampler: Sampler | None = None
        self._sent, self._sent_at = 0, 0.0
        self._pictures = PictureSchedule(self._recording)
        self._cleanup.callback(self._notebook.cell_started.subscribe(self._cell_started))
        self._cleanup.callback(self._notebook.cell_ended.subscribe(self._cell_ended))
        if cell := self._notebook.running:
            self._recording.start_cell(self._recording.began, cell)
        self._recording.add(self._recording.began, first)
        self._list_variables()
        self._publish()
        self._start()

    @property
    def history(self) -> DataFrame:
        """A row for each change on each device, in bytes. It stays after `close()`.

        `in_use`, `cached`, `rest_of_process`, `other_processes` and `unattributed` add up to `used`; what is
        unknown is <NA>. `cell` is the number of the cell that was running. Old rows are thinned, peaks kept.
        """
        with self._lock:
            return self._recording.frame()

    def close(self) -> None:
        """Stop sampling, and leave a static picture in the notebook."""
        if self._closed:
            return
        with self._lock:
            sampler, self._sampler = self._sampler, None
        if sampler:
            sampler.join()
        super().close()

    # Sampling

    def _start(self) -> None:
        self._sampler = Sampler(self._tick, self._current_interval)

    def _current_interval(self) -> float:
        return max(self._interval, self._cluster.shortest_interval) if self._cluster else self._interval

    def _stop_if_no_views(self) -> None:
        if self._sampler and self._views.all_closed:
            self._sampler.stop()
            self._sampler = None
            self._recording.add_gap(self._now())
            self._recording.end_cell(self._now(), failed=False)

    def _now(self) -> float:
        return max(time(), self._recording.sampled)  # the clock can be set back

    def _tick(self, requested: bool) -> None:
        sample = None
        try:
            with nullcontext() if self._cluster else background_read:
                sample = self._read()
        except Exception as error:  # if printed, it would appear under whichever cell ran last
            with self._lock:
                self._recording.add_failure(self._now(), error)
        with self._lock:
            if not self._sampler:
                return
            recording, now = self._recording, self._now()
            self._publish(recording.add(now, sample, exactly=requested) if sample else recording.add_gap(now))
            # Without the extension we cannot tell a closed view from a busy kernel.
            between_cells = not self._notebook.running and self._notebook.front_end() != "unknown"
            self._views.advance(now, idle=between_cells)
            self._stop_if_no_views()
            # Not during a cell, whose output the picture could become, as under %%capture.
            if between_cells and self._loop and not self._jobs and self._pictures.is_due(recording, now):
                self._between_cells(self._draw_static)

    def _sample_now(self) -> None:
        # A cluster takes a while to answer, and no cell should wait for that.
        if (sampler := self._sampler) and not self._cluster:
            sampler.sample_now()

    def _list_variables(self) -> None:
        try:
            if not self._cluster:
                devices = [track.source.device for track in self._recording.history.tracks.values()]
                self._recording.variables = largest_variables(devices)
        except Exception as error:
            self._recording.add_failure(self._now(), error)

    # Cells

    def _cell_started(self, cell: CellRun) -> None:
        self._sample_now()
        with self._lock:
            if not self._sampler:
                return
            self._recording.start_cell(self._now(), cell)
            self._publish(always=True)
        # This waits for the kernel's sending thread. Otherwise a cell that holds the GIL delays our message.
        sys.stdout.flush()

    def _cell_ended(self, cell: CellRun) -> None:
        with self._lock:
            if self._sampler:
                self._list_variables()  # before the sample, because it also finds custom pools
        self._sample_now()
        with self._lock:
            if self._sampler:
                self._recording.end_cell(self._now(), failed=cell.error is not None)
                self._publish(always=True)
            is_due = self._pictures.is_due(self._recording, self._now())
        self._run_jobs()
        if is_due or self._notebook.front_end() == "batch":
            self._draw_static()

    def _draw_static(self) -> None:
        if not self._closed:
            with self._lock:
                self._pictures.drawn(self._recording, self._now())
            self._show_static()

    # The page

    def _publish(self, changed: Sequence[Track] = (), *, always: bool = False) -> None:
        recording, now = self._recording, self._now()
        front_end = self._notebook.front_end()
        sources = [messages.source(track) for track in recording.history.tracks.values()]
        status = {
            **messages.status(recording),
            "interval": self._current_interval(),
            "cluster": self._cluster is not None,
            "knowsCells": front_end != "unknown",
            "closed": self._closed,
            "pictureIsStuck": self._static_form_is_stuck,
        }
        if (sources, status) != (self._sources, self._status):  # setting a trait is slow, even if equal
            self._sources, self._status = sources, status
        cannot_answer = recording.running or front_end == "unknown"
        heartbeat = always or (cannot_answer and now - self._sent_at >= _HEARTBEAT_SECONDS)
        if (changed or heartbeat) and front_end in ("page", "unknown"):
            self._sent, self._sent_at = self._sent + 1, now
            self.send(*messages.update(recording, self._sent, now, None if heartbeat else changed))

    def _on_message(self, message: dict[str, Any]) -> None:
        request = message["type"]
        if request in ("free", "close"):
            # On the notebook's thread, because each thread has its own FFT plans.
            self._between_cells(self._free if request == "free" else self.close)
            return
        with self._lock:
            if request == "leave":
                self._views.remove(message["view"])
                self._stop_if_no_views()
                if self._closed and self._views.all_closed:
                    super()._close_model()
                return
            self._views.renew(message["view"])
            if not self._sampler and not self._closed:
                self._views.advance(self._now(), idle=False)
                self._start()
                if cell := self._notebook.running:
                    self._recording.start_cell(self._now(), cell)
            self.send(*messages.answer(self._recording, self._sent, self._now(), message["has"]))

    def _free(self) -> None:
        try:
            outcome, succeeded = self._cluster.release() if self._cluster else (_free_here(), True)
        except Exception as error:
            outcome, succeeded = f"Could not free the caches: {error}", False
        self._sample_now()
        self.send({"type": "freed", "outcome": outcome, "succeeded": succeeded})

    def _ipython_display_(self) -> None:
        super()._ipython_display_()
        with self._lock:
            if self._has_page():
                self._views.expect()

    def _close_model(self) -> None:
        with self._lock:
            self._recording.end_cell(self._now(), failed=False)
            self._publish(always=True)
            # Inside a box there is no static form. Where none can take its place, the view stays open.
            if not (self._views.any_open and (self._static_form_is_stuck or not self._updaters)):
                super()._close_model()

    def _blocks(self) -> list[Block]:
        with self._lock:
            return static.blocks(self._recording, still_recording=self._has_page())


_monitors: WeakValueDictionary[tuple[int, int | None], MemoryMonitor] = WeakValueDictionary()


def monitor_memory(
    interval: float = DEFAULT_INTERVAL, client: Any = None, *, device: int | None = None
) -> MemoryMonitor:
    """Start a `MemoryMonitor`, as `%gpumem --live` does.

    It closes the monitor that an earlier call started for the same `client` and `device`.
    """
    monitor = MemoryMonitor(interval, client, device=device)
    if earlier := _monitors.get(key := (id(client), device)):
        earlier.close()
    _monitors[key] = monitor
    return monitor


def _free_here() -> str:
    release = release_memory()
    return " ".join(filter(None, (release.summary, hidden_advice(release.after.holdings), *release.notes)))

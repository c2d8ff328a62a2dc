"""%cudatime and %%cudatime."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from IPython.core.error import UsageError
from IPython.utils.capture import capture_output

from gpu_magics.magics.call import Call, Magic
from gpu_magics.magics.flags import Flags

if TYPE_CHECKING:
    from gpu_magics.magics.session import Session
    from gpu_magics.timing.request import Amount

_USAGE = """
%%cudatime [--name NAME] [--baseline NAME] [--bytes EXPR] [--flops EXPR]
%%cudatime --bench [-n RUNS] [--flush-l2] [--setup STATEMENT]
%%cudatime --profile [--save PATH]
%cudatime [FLAGS] STATEMENT
"""
_DESCRIPTION = """\
Time code on the GPU, across every stream of every device in use, for any library.

  elapsed  between two CUDA events, idle gaps included
  busy     the time that the GPU worked, from the trace (--bench and --profile)
  host     until Python had queued everything
  wall     until all of it had finished

Work that was queued earlier is not charged. Without a GPU the time is the wall clock's.
In Python: measure_time, benchmark, profile and timings."""

FLAGS = Flags("cudatime", _USAGE, _DESCRIPTION)
_add = FLAGS.add_argument
_add("--name", default="", help="keep the result under this name, for --baseline and timings()")
_add("--baseline", metavar="NAME", help="give the speed-up over the result of this name")
_add("--bytes", metavar="EXPR", help="bytes that one run reads and writes; gives GB/s")
_add("--flops", metavar="EXPR", help="floating-point operations in one run; gives FLOP/s")
_add(
    "--bench",
    action="store_true",
    help="repeat until the median is stable; shows only the first run's output",
)
_add("-n", dest="runs", metavar="RUNS", type=int, help="with --bench: run exactly this many times in all")
_add("--flush-l2", action="store_true", help="with --bench: empty the L2 cache before each run, untimed")
_add("--setup", metavar="STATEMENT", help="with --bench: run this before each run, untimed")
_add("--profile", action="store_true", help="run once: GPU time by line and kernel, a timeline, a verdict")
_add("--save", metavar="PATH", help="with --profile: write a Chrome trace, which Perfetto opens")

_NEEDS = {"runs": ("-n", "bench"), "flush_l2": ("--flush-l2", "bench"), "setup": ("--setup", "bench")}
_NEEDS["save"] = ("--save", "profile")


def _cudatime(call: Call) -> object:
    flags = call.flags
    if flags.bench and flags.profile:
        call.refuse("choose --bench, which repeats the code, or --profile, which runs it once")
    for attribute, (flag, mode) in _NEEDS.items():
        if getattr(flags, attribute) is not FLAGS.get_default(attribute) and not getattr(flags, mode):
            call.refuse(f"{flag} needs --{mode}")
    if call.body is None and not call.text:
        call.refuse("give a statement to time, or use %%cudatime on a cell's first line")
    options: dict[str, Any] = {"name": flags.name, "baseline": flags.baseline}
    options |= {what: _amount(call, what, getattr(flags, what)) for what in ("bytes", "flops")}
    if flags.bench:
        return _bench(call, options)
    if flags.profile:
        from gpu_magics.timing.profile.profiler import profile

        return call.run_inside(profile(save=flags.save, **options))
    from gpu_magics.timing.measure.measure_time import measure_time

    return call.run_inside(measure_time(quiet=True, **options))


def _bench(call: Call, options: dict[str, Any]) -> object:
    from gpu_magics.timing.bench.benchmark import Bench
    from gpu_magics.timing.request import Request

    flags = call.flags
    request, code = Request(params=None, **options), call.code(may_await=False)
    setup = None
    if flags.setup is not None:
        # Inside a function each piece of code has its own copy of the variables, and these two must share.
        setup = replace(call.compile(flags.setup), globals=code.globals, locals=code.locals).run
    bench = Bench(code.run, setup, flags.runs, flags.flush_l2, call.session.settings.bench_budget)
    result = bench.run(request, _silence_and_no_displays())
    return call.finish(result, bench.value)


@contextmanager
def _silence_and_no_displays() -> Iterator[None]:
    from gpu_magics.timing.bench.silence import silence

    with capture_output(stdout=False, stderr=False), silence():
        yield


def _amount(call: Call, what: str, expression: str | None) -> Amount:
    """Worked out now, so that a mistake costs no run; afterwards if the code assigns one of its names."""
    if expression is None:
        return None
    used = _names(call.compile(expression).source, ast.Load)
    sources = [call.code().source, call.compile(call.flags.setup or "").source]
    if any(used & _names(source, ast.Store) for source in sources):
        return partial(call.evaluate, expression)
    try:
        amount: float = call.evaluate(expression)
    except UsageError:
        raise
    except Exception as error:
        call.refuse(f"--{what} {expression}: {type(error).__name__}: {error}")
    return amount


def _names(source: str, use: type[ast.expr_context]) -> set[str]:
    nodes = ast.walk(ast.parse(source))
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, use)}


def _install(session: Session) -> None:
    def tidy(event: object) -> None:
        if "gpu_magics.cuda.cupti.attachment" in sys.modules:
            from gpu_magics.timing.deferred_detach import release_cupti_if_idle

            release_cupti_if_idle()

    session.notebook.cell_ended.subscribe(tidy)
    session.notebook.closing.subscribe(tidy)


MAGIC = Magic("cudatime", FLAGS, _cudatime, _cudatime, takes_code=True, install=_install)

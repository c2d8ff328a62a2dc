"""The program that compute-sanitizer runs. Its argument is the job's folder."""

import ast
import faulthandler
import json
import linecache
import os
import pickle
import sys
from collections.abc import Collection
from contextlib import suppress
from hashlib import sha256
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from traceback import walk_tb
from types import ModuleType
from typing import Any

from gpu_magics.checks.sanitizer import job as files
from gpu_magics.checks.sanitizer.job import Job, Line
from gpu_magics.cuda.driver.contexts import contexts_in_use
from gpu_magics.cuda.error import CudaError
from gpu_magics.host import notebook
from gpu_magics.scopes.lines import follow_lines
from gpu_magics.sync import gate


class _Cells(notebook.Notebook):
    def __init__(self, files: Collection[str]) -> None:
        super().__init__()
        self._files = files

    def is_user_code(self, file: str) -> bool:
        return file in self._files


class _Progress:
    """Tells the notebook how far the code has come, and which line each part of the log belongs to."""

    def __init__(self, folder: Path) -> None:
        self._events = (folder / files.EVENTS).open("w", buffering=1, encoding="utf-8")
        self._running = (folder / files.RUNNING).open("wb", buffering=0)
        self._log = folder / files.LOG
        self._logged = 0
        self._line: Line | None = None

    def tell(self, *event: object) -> None:
        print(json.dumps(event), file=self._events)

    def end_line(self) -> None:
        with suppress(CudaError):  # the log has the better account
            gate.wait_for(contexts_in_use())
        if (length := self._log.stat().st_size if self._log.exists() else 0) != self._logged:
            self._logged = length
            self.tell("mark", length, self._line)

    def move_to(self, file: str, line: int) -> None:
        self.end_line()
        self._line = file, line
        self._running.seek(0)
        self._running.write(f"{json.dumps(self._line)}\n".encode())


def _prepare_cupy(folder: Path, job: Job) -> None:
    import cupy

    compile_module = cupy.cuda.compiler._compile_module_with_cache

    # CuPy's own switch also turns on -G, which changes the code under test.
    def with_line_info(source: str, options: tuple[str, ...] = (), *rest: Any, **named: Any) -> Any:
        file = f"kernel-{sha256(source.encode()).hexdigest()[:16]}.cu"
        files.kernel_source(folder, file).write_text(source, encoding="utf-8")
        return compile_module(f'#line 1 "{file}"\n{source}', (*options, "-lineinfo"), *rest, **named)

    cupy.cuda.compiler._compile_module_with_cache = with_line_info
    if not job.keeps_pools:
        cupy.cuda.set_allocator(None)
    if job.device:
        cupy.cuda.runtime.setDevice(job.device)


def _prepare_numba() -> None:
    from numba.cuda.dispatcher import CUDADispatcher

    initialise = CUDADispatcher.__init__

    def with_line_info(self: Any, py_func: Any, targetoptions: Any, *rest: Any, **named: Any) -> None:
        options = {**targetoptions, "lineinfo": not targetoptions.get("debug")}
        initialise(self, py_func, options, *rest, **named)

    CUDADispatcher.__init__ = with_line_info


def _unpack(folder: Path, namespace: dict[str, Any], progress: _Progress) -> None:
    with (folder / files.VARIABLES).open("rb") as parcel:
        unpickler = pickle.Unpickler(parcel)
        while parcel.peek(1):
            progress.tell("variable", name := unpickler.load())
            namespace[name] = unpickler.load()


def _run(source: str, file: str, namespace: dict[str, Any]) -> object:
    tree = ast.parse(source, file)
    last = tree.body[-1] if tree.body else None
    if not isinstance(last, ast.Expr) or source.rstrip().endswith(";"):
        exec(compile(tree, file, "exec"), namespace)
        return None
    exec(compile(ast.Module(tree.body[:-1], []), file, "exec"), namespace)
    return eval(compile(ast.Expression(last.value), file, "eval"), namespace)


def _work(folder: Path, job: Job, progress: _Progress) -> None:
    main = sys.modules["__main__"] = ModuleType("__main__")
    if find_spec("cupy"):
        _prepare_cupy(folder, job)
    if job.numba:
        with suppress(ImportError):  # Numba without its CUDA target
            _prepare_numba()
    _unpack(folder, vars(main), progress)
    for name in job.submodules:
        import_module(name)
    with follow_lines(progress.move_to):
        progress.tell("setup")
        _run(job.sources[files.SETUP_FILE], files.SETUP_FILE, vars(main))
        progress.tell("code")
        value = _run(job.sources[job.file], job.file, vars(main))
    progress.end_line()
    if value is not None:
        print(repr(value))


def serve(folder: Path) -> None:
    faulthandler.enable()
    progress = _Progress(folder)
    job: Job = pickle.loads((folder / files.JOB).read_bytes())
    sys.path[:] = job.import_path
    for file, source in job.sources.items():
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    notebook.use(_Cells(job.sources))
    try:
        _work(folder, job, progress)
    except BaseException as error:
        progress.end_line()
        lines = [(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)]
        innermost = next((line for line in reversed(lines) if line[0] in job.sources), None)
        progress.tell("raised", f"{type(error).__name__}: {error}", innermost)
    else:
        progress.tell("done")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # after a fault, each array complains as it is freed

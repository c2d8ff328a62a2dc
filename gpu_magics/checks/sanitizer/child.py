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
from pathlib import Path
from traceback import walk_tb
from types import ModuleType
from typing import Any

from gpu_magics import libraries
from gpu_magics.checks.sanitizer import job as files
from gpu_magics.checks.sanitizer.job import Job
from gpu_magics.cuda.error import CudaError
from gpu_magics.host import notebook
from gpu_magics.scopes.follow import follow_scopes
from gpu_magics.scopes.scope import Line, Scope
from gpu_magics.sync.wait import wait_for_gpu


class _Cells(notebook.Notebook):
    def __init__(self, files: Collection[str]) -> None:
        super().__init__()
        self._files = files

    def is_user_code(self, file: str) -> bool:
        return file in self._files


class _Progress:
    """Records which line wrote each part of the log. It uses files, because the process may crash."""

    def __init__(self, folder: Path) -> None:
        self._events = (folder / files.EVENTS).open("w", buffering=1, encoding="utf-8")
        self._running = (folder / files.RUNNING).open("wb", buffering=0)
        self._log = folder / files.LOG
        self._logged = 0
        self._line: Line | None = None

    def record(self, *event: object) -> None:
        print(json.dumps(event), file=self._events)

    def end_line(self) -> None:
        with suppress(CudaError):  # the log describes it better
            wait_for_gpu()
        if (length := self._log.stat().st_size if self._log.exists() else 0) != self._logged:
            self._logged = length
            self.record("mark", length, self._line)

    def on_move(self, line: Scope) -> None:
        self.end_line()
        self._line = line.name
        self._running.seek(0)
        self._running.write(f"{json.dumps(self._line)}\n".encode())


def _prepare_libraries(folder: Path, job: Job) -> None:
    def save_source(source: str) -> str:
        file = f"kernel-{sha256(source.encode()).hexdigest()[:16]}.cu"
        files.kernel_source(folder, file).write_text(source, encoding="utf-8")
        return file

    for name in job.compilers:
        with suppress(ImportError):  # such as Numba without its CUDA target
            import_module(name)
    for library in libraries.imported():
        library.prepare_sanitizer(save_source, job.device, keep_pool=job.keeps_pools)


def _load_variables(folder: Path, namespace: dict[str, Any], progress: _Progress) -> None:
    with (folder / files.VARIABLES).open("rb") as file:
        unpickler = pickle.Unpickler(file)
        while file.peek(1):
            progress.record("variable", name := unpickler.load())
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
    _prepare_libraries(folder, job)
    _load_variables(folder, vars(main), progress)
    for name in job.submodules:
        import_module(name)
    with follow_scopes("line", progress.on_move):
        progress.record("setup")
        _run(job.sources[files.SETUP_FILE], files.SETUP_FILE, vars(main))
        progress.record("code")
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
        progress.record("raised", f"{type(error).__name__}: {error}", innermost)
    else:
        progress.record("done")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # after a fault, freeing each array prints an error

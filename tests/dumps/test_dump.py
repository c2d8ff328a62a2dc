import io
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpu_magics import dump, load
from gpu_magics.dumps import files, npy, text_writer
from tests.dumps.test_released_files import assert_same, columns
from tests.support.child import environment, run_python

FORMATS = pytest.mark.parametrize("name", ["a.csv", "a.npy"])


@pytest.mark.parametrize("name", ["a.csv", "a.TSV", "a.npy"])
@pytest.mark.parametrize("dtype", [*"bBhHiIqQefdFD", ">f4"])
def test_any_bit_pattern_comes_back(name, dtype, tmp_path):
    random = np.random.default_rng(0)
    records = [
        np.frombuffer(random.bytes(60 * np.dtype(dtype).itemsize), dtype).reshape(6, 10).T for _ in range(3)
    ]
    for record in records:
        dump(record, tmp_path / name)
    assert_same(columns(tmp_path / name), records)
    assert load(tmp_path / name).attrs == {}


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_short_records_of_every_kind_in_any_order(name, tmp_path):
    kinds = [
        [],
        [1],
        [1, 5],
        [1, 234],
        [1.234],
        [0.1234567],
        [1e16],
        [1e-7, 1e22],
        [np.nan],
        [1j],
        [-np.inf, 0],
    ]
    random = np.random.default_rng(0)
    for _ in range(60):
        records = [np.array(kinds[kind]) for kind in random.integers(len(kinds), size=random.integers(1, 4))]
        for number, record in enumerate(records):
            dump(record, tmp_path / name, append=number > 0)
        assert_same(columns(tmp_path / name), records)
        assert load(tmp_path / name).attrs == {}


def test_a_line_longer_than_the_chunks_it_is_written_in(tmp_path):
    x = np.arange(70_000) / 7
    for _ in range(2):
        dump(x, tmp_path / "a.csv")
    assert np.array_equal(np.loadtxt(tmp_path / "a.csv", delimiter=","), [x, x])
    assert np.array_equal(load(tmp_path / "a.csv").T, [x, x])


@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_plain_numpy_reads_the_stack(shape, tmp_path):
    records = [np.full(shape, n, "i2") for n in range(11)]  # the count gains a digit
    np.save(tmp_path / "a.npy", records[:2])
    for record in records[2:]:
        dump(record, tmp_path / "a.npy")
    expected = io.BytesIO()
    np.save(expected, records)
    assert (tmp_path / "a.npy").read_bytes() == expected.getvalue()
    assert load(tmp_path / "a.npy").shape == (records[0].size, 11)


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
def test_field_names_stay_text(tmp_path):
    names = ["=1+1", "'shape': (1,), }", "σ<script>"]  # noqa: RUF001
    record = np.array([(1, 2, 3)], np.dtype(list(zip(names, ["i1", "f8", "i2"], strict=True)), align=True))
    for _ in range(2):
        dump(record, tmp_path / "a.npy")
    assert np.load(tmp_path / "a.npy").tolist() == [[(1, 2, 3)]] * 2
    assert load(tmp_path / "a.npy").columns.tolist() == [f"{n}.{name}" for n in range(2) for name in names]


def saved(*arrays):
    file = io.BytesIO()
    for array in arrays:
        np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (
            "a.npy",
            saved(np.zeros((1, 3))),
            r"float64 of shape \(3,\), and this one is float64 of shape \(2,\)",
        ),
        ("a.npy", saved(np.zeros((1, 2), "f4")), "its records are float32"),
        ("a.npy", saved(np.zeros((2, 2), order="F")), "Fortran"),
        ("a.npy", saved(np.zeros((1, 2)), np.zeros(1)), "second array"),
        ("a.npy", saved(np.zeros((2, 2)))[:-1], "shorter than its header says"),
        ("a.npy", saved(np.array([[None, None]])), "Python objects"),
        ("a.npy", b"1,2\n", "not a .npy file"),
        ("a.csv", b"name,age\nAda,36\n", "line 1, value 1, 'name', is not a number"),
        ("a.csv", "1,2\n".encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_does_not_match_is_left_alone(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"which is unchanged: .*{cause}"):
        dump(np.zeros(2), tmp_path / name)
    assert (tmp_path / name).read_bytes() == content


@pytest.mark.parametrize(
    ("x", "name", "cause"),
    [
        (np.zeros(1), "a.txt", "the extension chooses the format"),
        (np.zeros(1), "missing/a.csv", "there is no folder"),
        ("a.csv", "a.csv", "not an array"),
        (np.array(["=1+1"]), "a.csv", "use a .npy file"),
        (np.zeros(1, "f4,f4"), "a.csv", "use a .npy file"),
        (np.array([None]), "a.npy", "objects"),
    ],
)
def test_bad_input_makes_no_file(x, name, cause, tmp_path):
    with pytest.raises((TypeError, ValueError), match=cause):
        dump(x, tmp_path / name)
    assert not list(tmp_path.iterdir())


@FORMATS
@pytest.mark.parametrize("append", [True, False])
def test_an_interrupt_in_any_write_changes_nothing(name, append, tmp_path, monkeypatch):
    path = tmp_path / name
    dump(np.array([1.5, 2.5]), path)
    before = path.read_bytes()

    def write_all(file, content):
        nonlocal writes
        if (writes := writes - 1) < 0:
            file.write(memoryview(content)[: len(content) // 2 if len(content) < 20 else 0])
            raise KeyboardInterrupt
        files.write_all(file, content)

    for module in text_writer, npy:
        monkeypatch.setattr(module, "write_all", write_all)
    for allowed in range(9):
        writes = allowed
        try:
            dump(np.array([3.5, 4.5]), path, append=append)
            break
        except KeyboardInterrupt:
            assert path.read_bytes().startswith(before)
            assert (columns(path), list(tmp_path.iterdir())) == ([[1.5, 2.5]], [path])
    assert allowed >= 2
    assert columns(path) == [[1.5, 2.5]] * append + [[3.5, 4.5]]


@FORMATS
@pytest.mark.parametrize("killed", [False, True])
def test_a_full_disk_or_a_kill_in_the_middle_of_a_record(name, killed, tmp_path):
    path, x = tmp_path / name, np.arange(1000) / 3
    dump(x, path)
    size = path.stat().st_size
    child = run_python(
        f"""
        import resource, signal, numpy
        from gpu_magics import dump
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if {killed} else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, ({size + 5001},) * 2)
        dump(-numpy.arange(1000) / 3, {str(path)!r})
        """,
        check=False,
        PYTHONDONTWRITEBYTECODE="1",
    )
    assert child.returncode == (-signal.SIGXFSZ if killed else 1)
    assert path.stat().st_size == size + 5001 * killed
    assert_same(columns(path), [x])
    dump(x + 1, path)
    assert_same(columns(path), [x, x + 1])


@FORMATS
def test_an_append_reads_and_writes_no_more_of_a_longer_file(name, tmp_path, monkeypatch):
    class Counting(io.FileIO):
        def read(self, size=-1):
            moved.append(len(content := super().read(size)))
            return content

        def write(self, content):
            moved.append(len(content))
            return super().write(content)

    monkeypatch.setattr(files, "FileIO", Counting)
    costs = []
    for _ in range(9):
        moved = []
        dump(np.arange(2000.0), tmp_path / name)
        costs.append(sum(moved))
    assert set(costs[1:]) == {costs[1]}
    assert 0 < costs[1] < (tmp_path / name).stat().st_size / 5


@FORMATS
def test_threads_and_processes_take_turns(name, tmp_path):
    path = tmp_path / name
    script = f"import numpy; from gpu_magics import dump\nprint(flush=True); input()\nfor n in range(50): dump(numpy.full(900, n), {str(path)!r})"  # noqa: E501
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], env=environment(), **pipes) as child:
        child.stdout.readline()
        os.write(child.stdin.fileno(), b"\n")
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda n: dump(np.full(900, n), path), range(50, 100)))
    assert sorted(load(path).sum()) == [900 * n for n in range(100)]


def test_starting_again_keeps_the_files_link_and_mode(tmp_path):
    real, link = tmp_path / "real.csv", tmp_path / "link.csv"
    dump(np.array([1]), real)
    real.chmod(0o600)
    link.symlink_to(real)
    dump(np.array([2]), link, append=False)
    assert (real.read_text(), real.stat().st_mode & 0o777, link.is_symlink()) == ("2\n", 0o600, True)

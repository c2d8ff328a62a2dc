"""Work with nothing wrong in it. Each cell ends by printing its result."""

from textwrap import dedent

from tests.checks.faulty_kernels import in_parallel
from tests.support.kernel import Kernel

MODES = ["", "--nan --inf --guard", "--sanitize"]

_CELLS = {
    "training step": """
        from torch import nn
        torch.manual_seed(0)
        torch.backends.cudnn.deterministic = True
        model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.GELU(), nn.Flatten(), nn.Linear(288, 10)).cuda()
        optimizer = torch.optim.Adam(model.parameters())
        batch, labels = torch.randn(32, 3, 8, 8).cuda(), torch.arange(32).cuda() % 10
        for step in range(2):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(batch), labels)
            loss.backward()
            optimizer.step()
        print(loss.item())
    """,
    "FFT": """
        signal = cp.sin(cp.arange(6000, dtype="f4")).reshape(60, 100)
        spectrum = cp.fft.rfft2(signal)
        print(float(abs(spectrum).sum()))
    """,
    "linear algebra": """
        matrix = cp.asarray(np.random.default_rng(0).random((48, 48))) + 48 * cp.eye(48)
        solution = cp.linalg.solve(matrix, matrix @ cp.ones(48))
        values = cp.linalg.eigvalsh(matrix + matrix.T)
        print(float(solution.sum() + values.sum()))
    """,
    "JAX": """
        def energy(weights):
            return jnp.tanh(weights * 2).sum()
        slope = jax.jit(jax.grad(energy))(jnp.arange(64.0) / 64)
        print(float(slope.sum()))
    """,
    "CuPy graph capture": """
        total = cp.zeros(8, "f4")
        total += 1
        stream = cp.cuda.Stream(non_blocking=True)
        cp.cuda.Device().synchronize()
        stream.begin_capture()
        with stream:
            total += 1
            total += 1
        graph = stream.end_capture()
        graph.launch(stream)
        stream.synchronize()
        print(total.tolist())
    """,
    "PyTorch graph capture": """
        counts = torch.zeros(8, device="cuda")
        counts += 1
        recorded = torch.cuda.CUDAGraph()
        with torch.cuda.graph(recorded):
            counts += 1
            doubled = counts * 2
        recorded.replay()
        print(doubled.tolist())
    """,
}
CELLS = {title: dedent(cell).strip() for title, cell in _CELLS.items()}


IMPORTS = {"cp.": "cupy as cp, numpy as np", "torch.": "torch", "jax.": "jax, jax.numpy as jnp"}


def in_every_mode():
    """For each library, a future of {(title, mode): reply}. The mode None is without the magic."""
    return dict(zip(IMPORTS, in_parallel(_run, IMPORTS), strict=True))


def library_of(title):
    return next(word for word in IMPORTS if word in CELLS[title])


def _run(library):
    """A checked run comes first, so that it is the one that starts CUDA and compiles."""
    replies = {}
    with Kernel() as kernel:
        kernel.run(f"import {IMPORTS[library]}")
        for title in (title for title in CELLS if library_of(title) == library):
            for mode in MODES:
                replies[title, mode] = kernel.attempt(f"%%cudacheck {mode}\n{CELLS[title]}")
            replies[title, None] = kernel.run(CELLS[title])
    return replies

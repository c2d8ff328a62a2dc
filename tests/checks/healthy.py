"""Work with nothing wrong in it. Each cell ends by printing its result."""

from textwrap import dedent

from tests.support.kernel import Kernel

MODES = ["", "--nan --inf --guard"]

_CELLS = {
    "training step": """
        from torch import nn
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 10)).cuda()
        optimizer = torch.optim.Adam(model.parameters())
        batch, labels = torch.randn(32, 64).cuda(), torch.arange(32).cuda() % 10
        for step in range(2):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(batch), labels)
            loss.backward()
            optimizer.step()
        print(loss.item())
    """,
    "convolution": """
        torch.manual_seed(0)
        layer = torch.nn.Conv2d(3, 8, 3).cuda()
        print(layer(torch.randn(2, 3, 16, 16).cuda()).sum().item())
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
            counts *= 2
        recorded.replay()
        print(counts.tolist())
    """,
}
CELLS = {title: dedent(cell).strip() for title, cell in _CELLS.items()}


def in_every_mode(title, modes=MODES):
    """The reply without the magic, and one for each mode. A checked run comes first, so it starts CUDA."""
    cell = CELLS[title]
    imports = {"cp.": "cupy as cp", "np.": "numpy as np", "torch.": "torch", "jax.": "jax, jax.numpy as jnp"}
    with Kernel() as kernel:
        kernel.run("import " + ", ".join(module for word, module in imports.items() if word in cell))
        checked = {mode: kernel.attempt(f"%%cudacheck {mode}\n{cell}") for mode in modes}
        return kernel.run(cell), checked

"""Real programs for the GPU tests and the benchmarks.

`PROGRAMS` has each at its usual size, by name. The functions make them at other sizes:

    program = llama_loop(batch=2, steps=1)
    variables = program.start()
    losses = program.run(variables)

Models are built from a config and a seed, so nothing is downloaded. Importing this imports no framework.
"""

from tests.gallery.programs.flax_training import flax_step
from tests.gallery.programs.kernels import stencil, transpose
from tests.gallery.programs.libraries import conjugate_gradient, thrust_sort
from tests.gallery.programs.llama import llama_generate, llama_loop, llama_trainer
from tests.gallery.programs.pytorch import compiled, cuda_graph, resnet

PROGRAMS = {
    program.name: program
    for program in (
        llama_loop(),
        llama_trainer(),
        llama_generate(),
        resnet(),
        compiled("default"),
        compiled("reduce-overhead"),
        cuda_graph(),
        flax_step(),
        stencil(),
        transpose("naive"),
        transpose("tiled"),
        transpose("padded"),
        conjugate_gradient(),
        thrust_sort(),
    )
}

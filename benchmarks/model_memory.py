"""Memory inside a model, on the gallery's programs, beside PyTorch's own counters and a full search."""

import gc
import io
from contextlib import redirect_stdout
from functools import partial
from textwrap import dedent

import gpu_magics
from benchmarks.harness import Row, medians_in_turns, needs_gpu, new_shell, only_counts, run_cell
from benchmarks.models import STEPS
from gpu_magics.display.units import duration, size
from tests.gallery.programs import compiled, llama_generate, llama_loop, llama_trainer, resnet

CAP = 8 * 2**30  # so that the full search is short, and leaves room on a shared GPU
BATCH_STEPS = {
    "Llama": """
        def step(batch):
            with torch.autocast("cuda", dtype=dtype):
                loss = model(input_ids=tokens[:1].expand(batch, -1), labels=tokens[:1].expand(batch, -1)).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    """,
    "ResNet": """
        def step(batch):
            model(torch.zeros(batch, 3, side, side, device="cuda")).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    """,
}


def warmed_up(program):
    """Return a shell that has run the cell once, without the copy of the weights that resets the program."""
    shell = new_shell()
    shell.reset()
    gc.collect()
    for cell in (
        program.setup,
        program.reset,
        program.cell,
        program.reset if "Trainer" in program.reset else "",
    ):
        run_quietly(shell, cell)
    if "Trainer" not in program.reset:  # its copy has only the adapters, and each run needs a reset
        shell.user_ns.pop("initial_weights", None)
    return shell


def run_quietly(shell, cell):
    with redirect_stdout(io.StringIO()):
        run_cell(shell, cell)


def bytes_of(tensors):
    return sum(each.nbytes for each in tensors if each.is_cuda)


@needs_gpu
@only_counts
def parts_of_the_peak():
    import torch

    for program in llama_loop(), llama_trainer(workers=0), llama_generate(), resnet(workers=0), compiled():
        shell = warmed_up(program)
        torch.cuda.reset_peak_memory_stats()
        run_quietly(shell, program.cell)
        theirs = torch.cuda.max_memory_allocated()
        run_quietly(shell, program.reset if "Trainer" in program.reset else "")
        run_quietly(shell, f"%%gpumem --explain -v usage\n{program.cell}")
        variables = shell.user_ns
        usage = variables["usage"]
        kinds = usage.at_peak.groupby("kind").bytes.sum()
        unnamed = usage.at_peak.query("kind == 'other' and variable.isna()").bytes.sum() / kinds.sum()
        optimizer = variables["trainer"].optimizer if "trainer" in variables else variables.get("optimizer")
        states = optimizer.state.values() if optimizer else ()
        state = bytes_of(each for entry in states for each in entry.values() if torch.is_tensor(each))
        errors = (
            kinds["weights"] - bytes_of(variables["model"].parameters()),
            kinds.get("optimizer", 0) - state,
        )
        error, other = kinds.sum() / theirs - 1, kinds.get("other", 0) / kinds.sum()
        yield Row(
            f"The parts of the peak, {program.name}",
            f"{size(kinds.sum())} ({error:+.2%}); weights off by {size(errors[0])}, optimizer by "
            f"{size(errors[1])}; other {other:.1%}, with no name {unnamed:.1%}",
            f"`max_memory_allocated()` of a plain run {size(theirs)}",
            "1%; exact; 5%",
            abs(error) <= 0.01 and not any(errors) and other <= 0.05,
        )
        del optimizer, states


@needs_gpu
def cost_of_explaining():
    for name, program in STEPS.items():
        shell = warmed_up(program)
        cells = program.cell, f"%%gpumem --explain\n{program.cell}"
        plain, ours = medians_in_turns(*(partial(run_quietly, shell, cell) for cell in cells))
        peer = f"the step {duration(plain)}"
        work = f"`--explain` on a {name} step, to the rendered answer"
        yield Row(work, f"{ours / plain:.2f}x ({duration(ours)})", peer, "3x", ours <= 3 * plain)


def fits(step, batch, variables):
    import torch

    variables["optimizer"].zero_grad()
    gc.collect()
    torch.cuda.empty_cache()
    try:
        step(batch)
        step(batch)
    except torch.OutOfMemoryError:
        return False
    return True


@needs_gpu
@only_counts
def largest_batch():
    import torch

    torch.cuda.set_per_process_memory_fraction(CAP / torch.cuda.mem_get_info()[1])
    for name, program in {"Llama": llama_loop(length=128), "ResNet": resnet(workers=0)}.items():
        variables = program.start()
        exec(dedent(BATCH_STEPS[name]), variables)
        found = gpu_magics.largest_batch(step := variables["step"])
        # Try sizes in steps of 1% around ours, because a size can fit above one that does not.
        sizes = sorted({round(found.batch * (1 + n / 100)) for n in range(-5, 11)}, reverse=True)
        true = next((batch for batch in sizes if fits(step, batch, variables)), 0)
        yield Row(
            f"`largest_batch` of {name} under a cap of {size(CAP)}",
            f"{found.batch} in {len(found.trials)} trials",
            f"the largest that runs twice in a row, in steps of 1%: {true}",
            "5%; 12 trials",
            0.95 * true <= found.batch <= true and len(found.trials) <= 12,
        )
        del step
        variables.clear()


BENCHMARKS = [parts_of_the_peak, cost_of_explaining, largest_batch]

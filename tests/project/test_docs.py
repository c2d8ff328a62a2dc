"""Every example in the manual runs: a page is a notebook, and its Python blocks are the cells."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.project import reference
from tests.support.child import ROOT
from tests.support.kernel import Kernel

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python((?: \w+)*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def examples(page):
    """Each block with its tags: `gpu` needs one, and `raises` must fail."""
    return [(tags.split(), source) for tags, source in BLOCK.findall(page.read_text(encoding="utf-8"))]


def run_page(kernel, page, *, gpu):
    for tags, source in examples(page):
        if gpu or "gpu" not in tags:
            reply = kernel.attempt(source.rstrip())
            assert reply.status == ("error" if "raises" in tags else "ok"), (
                source + reply.traceback + reply.stderr
            )
            assert reply.error not in ("NameError", "SyntaxError"), source + reply.traceback


with_examples = pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)


@pytest.mark.no_gpu
@with_examples
def test_examples_without_a_gpu(fresh_kernel, page):
    run_page(fresh_kernel, page, gpu=False)


@pytest.mark.gpu
def test_examples_on_a_gpu():
    def in_a_kernel(page):
        with Kernel() as kernel:
            run_page(kernel, page, gpu=True)

    with ThreadPoolExecutor() as pool:
        list(pool.map(in_a_kernel, filter(examples, PAGES)))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_is_the_help():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.render(), (
        "run python -m tests.project.reference"
    )


@pytest.mark.parametrize("magic", reference.magics(), ids=lambda magic: magic.name)
def test_the_question_mark_shows_every_flag(kernel, magic):
    shown = kernel.get(f"get_ipython().object_inspect_text('%{magic.name}')")
    assert [flag for flag in magic.flags.completions("-") if flag not in shown] == []

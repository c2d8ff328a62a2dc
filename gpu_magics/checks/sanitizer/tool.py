"""Finding compute-sanitizer."""

from importlib.util import find_spec

from gpu_magics.cuda import presence


def why_no_sanitizer() -> str | None:
    return None if find_spec("cloudpickle") else f"This {presence.needs_extra('sanitizer')}."

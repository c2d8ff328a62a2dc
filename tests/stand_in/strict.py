"""The base of each stand-in for one of NVIDIA's libraries."""


class Strict:
    """Refuses a function that it does not know. The machine keeps the refusal, in case it is caught."""

    def __init__(self, machine):
        self._machine = machine

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        self._machine.refuse(f"the stand-in {type(self).__name__} does not know {name}")

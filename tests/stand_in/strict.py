"""What the stand-ins for NVIDIA's libraries share."""

from functools import wraps

NOT_INITIALIZED = 3


class Strict:
    """Refuses a function that it does not know. The machine keeps the refusal, in case it is caught."""

    def __init__(self, machine):
        self._machine = machine

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        self._machine.refuse(f"the stand-in {type(self).__name__} does not know {name}")


def returns(count):
    """Makes a method a driver call, which gives `count` values, or raises a Failure."""

    def decorate(method):
        @wraps(method)
        def call(self, *arguments):
            self.calls.add(method.__name__)
            if not self._machine.devices and method.__name__ != "cuDriverGetVersion":
                return NOT_INITIALIZED, *[None] * count
            status, values = self._machine.cupti.traced(method.__name__, lambda: method(self, *arguments))
            if status:
                return status, *[None] * count
            return (0, *values) if count > 1 else (0, values)[: count + 1]

        return call

    return decorate

import pytest

from tests.memory.machine import Machine


@pytest.fixture
def machine(monkeypatch):
    yield Machine(monkeypatch)
    Machine.forget()

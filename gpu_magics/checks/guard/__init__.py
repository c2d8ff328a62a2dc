"""Guard bytes around arrays, which show an overrun."""

"""A flax model that optax trains, in one jitted step."""

from tests.gallery.programs.program import Program, source


def flax_step(batch=8192, width=2048, layers=2, steps=4):
    """Train residual blocks with Adam. The cell's first run compiles the step."""
    setup = """
        import jax
        import optax
        from flax import linen as nn
        from flax.training.train_state import TrainState

        class Residual(nn.Module):
            @nn.compact
            def __call__(self, x):
                for layer in range(layers):
                    hidden = nn.gelu(nn.Dense(4 * width)(nn.LayerNorm()(x)))
                    x = x + nn.Dense(width)(hidden)
                return x

        @jax.jit
        def make_state_and_inputs(key):
            inputs = jax.random.normal(key, (batch, width))
            parameters = model.init(key, inputs)["params"]
            return TrainState.create(apply_fn=model.apply, params=parameters, tx=optax.adam(1e-4)), inputs

        @jax.jit
        def train_step(state, inputs):
            def loss_of(parameters):
                return optax.l2_loss(state.apply_fn({"params": parameters}, inputs), inputs[:, ::-1]).mean()

            loss, gradients = jax.value_and_grad(loss_of)(state.params)
            return state.apply_gradients(grads=gradients), loss

        model = Residual()
        initial_state, inputs = make_state_and_inputs(jax.random.key(0, impl="rbg"))  # quick to compile
    """
    cell = """
        losses = []
        for step in range(steps):
            state, loss = train_step(state, inputs)
            losses.append(float(loss))
        print(f"{len(losses)} steps from a loss of {losses[0]:.1f}")
    """
    return Program(
        name="flax_step",
        library="jax",
        setup=source(setup, batch=batch, width=width, layers=layers, steps=steps),
        cell=source(cell),
        result="losses",
        reset="state = initial_state",
        array='state.params["Dense_0"]["kernel"]',
        tolerance=1e-4,
    )

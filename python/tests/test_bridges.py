"""Forward models in PyTorch and JAX. Each half runs where its framework is installed; `.ci/run` has both."""

import numpy as np
import pytest

from backsolve import InputError

X = np.linspace(0.1, 0.9, 9)
POSITIVE = {"guess": 1, "range": [0, np.inf]}
FIELD = {
    "states": ["u"],
    "equations": ["-dx(K*dx(u)) + c*u^3 = 2", "u = 0 on boundary"],
    "domain": {"x": [0, 1]},
    "unknown": {"c": 1, "K": {"of": ["x"], "size": 7, **POSITIVE}},
    "data": {"x": X, "u": X * (1 - X)},
}
LAW = {
    "states": ["u"],
    "equations": ["dt(u) = D*dxx(u) - R", "u = sin(pi*x) at t = 0", "u = 0 on boundary"],
    "domain": {"x": [0, 1], "t": [0, 1]},
    "unknown": {"D": 0.1, "R": {"of": ["u"], "size": 6, "guess": 0.2}},
    "data": {"x": X, "t": X, "u": np.sin(np.pi * X) * np.exp(-X)},
}
DECAY = {
    "states": ["y"],
    "equations": ["dt(y) = -k*y", "y = a at t = 0"],
    "domain": {"t": [0, 1]},
    "unknown": {"a": 2, "k": POSITIVE},
    "data": {"t": X, "y": np.exp(-X)},
}


def moved(model):
    return [own * (1.2 + 0.1 * np.sin(np.arange(own.size)).reshape(own.shape)) for own in model.guesses.values()]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)
    return jax


@pytest.mark.parametrize("problem", [FIELD, LAW, DECAY])
def test_torch_gradcheck(torch, problem):
    from backsolve.torch import Model

    model = Model(problem)
    inputs = [torch.tensor(own, requires_grad=True) for own in moved(model)]
    assert torch.autograd.gradcheck(lambda *own: model(**dict(zip(model.guesses, own))), inputs, check_forward_ad=True)


def test_torch_trains_a_network_through_the_solver(torch):
    from backsolve.torch import Model

    torch.manual_seed(0)
    model = Model(FIELD)
    nodes = torch.tensor(model.nodes["K"]["x"], dtype=torch.float32)[:, None]
    readings = model(c=0, K=1 + nodes)
    network = torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    optimiser = torch.optim.LBFGS(network.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        value = ((100 * (model(c=0, K=network(nodes).exp()) - readings)) ** 2).sum()
        value.backward()
        return value

    optimiser.step(loss)
    assert readings.dtype == torch.float32 and (network(nodes).exp() - 1 - nodes).abs().max() < 0.05


@pytest.mark.parametrize("problem", [FIELD, LAW, DECAY])
def test_jax_check_grads(jax, problem):
    from jax.test_util import check_grads

    from backsolve.jax import Model

    model = Model(problem)
    for wrap in (lambda function: function), jax.jit:
        check_grads(wrap(lambda *own: model(**dict(zip(model.guesses, own)))), moved(model), order=1)


def test_jax_transformations_match_the_closed_form_far_from_the_guess(jax):
    from backsolve.jax import Model

    model, rates = Model(DECAY), np.array([0.01, 3.0, 40.0])
    for jacobian in jax.jacfwd, jax.jacrev:
        slopes = jax.jit(jax.vmap(jacobian(lambda k: model(k=k))))(rates)
        np.testing.assert_allclose(slopes, -2 * X * np.exp(-np.outer(rates, X)), atol=2e-5)
    for unknowns, message in ({"k": -1}, "not within its range"), ({"K": 1}, "no unknown `K`"), ({"k": X}, "not 9"):
        with pytest.raises(InputError, match=message):
            model(**unknowns)

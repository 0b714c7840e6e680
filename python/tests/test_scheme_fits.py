"""Whole schemes of different kinds, against closed forms and against SciPy."""

import pickle

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
import scipy.special
import scipy.stats

import backsolve
from backsolve.scheme import Operation, Scheme


def noisy(values, sigma, seed=0):
    return values + np.random.default_rng(seed).normal(0, sigma, np.shape(values))


def assert_covers(result, **truths):
    for name, truth in truths.items():
        found = result.unknowns[name]
        assert abs(found.value - truth) < 3.5 * found.sd < 0.3 * abs(truth), found


def test_a_field_on_a_five_point_stencil():
    n, s = 30, Scheme()
    nodes, middles = np.arange(1, n + 1) / (n + 1), (np.arange(n + 1) + 0.5) / (n + 1)
    slope, same = scipy.sparse.diags([1.0, -1.0], [0, -1], (n + 1, n)) * (n + 1), scipy.sparse.identity(n)
    dx, dy = s.matrix(scipy.sparse.kron(slope, same)), s.matrix(scipy.sparse.kron(same, slope))

    def heads(K):
        across, along = K(middles[:, None], nodes).ravel(), K(nodes[:, None], middles).ravel()
        return (dx.T @ s.diags({0: across}) @ dx + dy.T @ s.diags({0: along}) @ dy).solve(1).reshape(n, n)

    def truth(x, y):
        return np.exp(np.sin(3 * x) * y)

    K = s.function("K", ["x", "y"], guess=1, range=(0, np.inf))
    head, right = heads(K), s.simulate(heads(truth))
    s.observe("head", head[1::3, 1::3], noisy(right[1::3, 1::3], 1e-4), at={"x": nodes[1::3, None], "y": nodes[1::3]})
    result = s.solve()
    found = result.predict(x=nodes[4:-4, None], y=nodes[4:-4])
    misses = found["K"] - truth(found["x"], found["y"])
    assert np.sqrt(np.mean(misses**2)) < 0.03 and np.mean(abs(misses) < 2 * found["K_sd"]) > 0.8
    values, sds = s.predict(result, head)
    assert np.mean(abs(values - right) < 2 * sds) > 0.8 and sds.max() < 3e-4


def test_implicit_steps_of_two_coupled_fields_under_forcing():
    n, steps, s = 40, 30, Scheme()
    inflow = s.array(1 + np.sin(np.arange(steps) / 3))

    def probes(D, rate):
        def step(c, bound, k):
            def balance(new, new_bound):
                binding = rate * new * (1 - new_bound) - 0.5 * new_bound
                spread = D * n**2 * np.diff(np.hstack([inflow[k], new, new[-1]]), 2)
                return new - c - 0.1 * (spread - binding), new_bound - bound - 0.1 * binding

            return s.root(balance, (c, bound))

        return s.march(step, (np.zeros(n), np.zeros(n)), steps)[0][1:, [5, 20]]

    readings = noisy(s.simulate(probes(0.2, 3.0)), 0.01)
    readings[3, 1] = np.nan
    s.observe("c", probes(s.number("D", 1, range=(0, np.inf)), s.number("rate", 1, range=(0, np.inf))), readings)
    assert_covers(s.solve(), D=0.2, rate=3.0)


def test_custom_operations_are_checked_and_fitted_through():
    bessel = Operation(scipy.special.j0, derivative=lambda a: -scipy.special.j1(a))
    kernel = np.array([0.2, 0.5, 0.3])
    blur = Operation(
        lambda a: np.convolve(a, kernel, "same"), pull_back=lambda w, y, a: np.correlate(w, kernel, "same")
    )
    wrong = Operation(
        lambda a: np.convolve(a, kernel, "same"), pull_back=lambda w, y, a: np.convolve(w, kernel, "same")
    )
    r = np.linspace(0, 3, 40)
    assert bessel.check(r) and blur.check(r)
    assert not wrong.check(r) and wrong.check(r).worst == "the gradient in input 0"
    s = Scheme()
    s.observe(
        "y",
        blur(s.number("a", 1) * bessel(s.number("k", 1.5, range=(0, np.inf)) * r)),
        noisy(blur(3 * bessel(2 * r)), 0.02),
    )
    assert_covers(s.solve(), a=3, k=2)


def test_error_bars_are_those_of_a_problem_file_however_the_loss_is_written():
    t = np.linspace(0, 4, 25)
    y = noisy(2 * np.exp(-0.7 * t), 0.03)
    right = backsolve.solve(inputs=["t"], define={"y": "a*exp(-k*t)"}, unknown={"a": 1, "k": 1}, data={"t": t, "y": y})
    for fit in (
        lambda s, model: s.observe("y", model, y, at={"t": t}),
        lambda s, model: s.minimise(0.5 * np.mean((y - model) ** 2)),
        lambda s, model: s.minimise(np.sum((1e-9 * (model - y)) ** 2)),
    ):
        s = Scheme()
        fit(s, s.number("a", 1) * np.exp(-s.number("k", 1) * t))
        found = s.solve().unknowns["k"]
        assert (found.value, found.sd) == pytest.approx((right.unknowns["k"].value, right.unknowns["k"].sd), rel=1e-6)


def test_a_likelihood_has_the_errors_of_its_closed_form():
    counts, s = np.random.default_rng(0).poisson(4.0, 50), Scheme()
    mean = s.number("mean", 1, range=(0, np.inf))
    s.maximise_likelihood(np.sum(counts * np.log(mean) - mean))
    found = s.solve().unknowns["mean"]
    assert (found.value, found.sd) == pytest.approx((counts.mean(), np.sqrt(counts.mean() / 50)), rel=1e-6)


def test_a_loss_with_kinks_reaches_the_minimum_of_a_linear_programme():
    x = np.linspace(0, 1, 31)
    y, s = noisy(1 + 2 * x, 0.1) + 5 * (x == x[7]), Scheme()
    s.minimise(abs(s.number("a", 0) + s.number("b", 1) * x - y).sum())
    dual = scipy.optimize.linprog(-y, A_eq=[np.ones(31), x], b_eq=[0, 0], bounds=(-1, 1))
    result = s.solve()
    assert result.derived["loss"].value == pytest.approx(-dual.fun, rel=1e-5)
    assert result.unknowns["b"].determined and result.unknowns["b"].sd is None


@pytest.mark.filterwarnings("ignore:The fit has no error bars")
@pytest.mark.parametrize("form", ["spline", "network"])
def test_a_function_under_a_loss_of_ones_own(form):
    x, s = np.linspace(2, 5, 60), Scheme()
    f = s.function("f", "x", guess=1, range=(0, np.inf), form=form, size=[10] if form == "network" else 12)
    s.minimise(np.log(np.cosh(f(x) - 2 - np.sin(x))).sum())
    np.testing.assert_allclose(s.solve().predict(x=x)["f"], 2 + np.sin(x), atol=3e-3)


@pytest.mark.parametrize("fit", [lambda s, r: s.observe("r", r, 0), lambda s, r: s.minimise(np.cosh(r).sum())])
def test_unknowns_that_act_only_together_are_not_called_determined(fit):
    t, s = np.linspace(0, 1, 9), Scheme()
    fit(s, s.number("a", 1) * s.number("b", 3) * t + s.number("c", 1) - noisy(2 * t, 0.01))
    with pytest.warns(backsolve.ResultWarning, match="`a` and `b`"):
        assert [own.determined for own in s.solve().unknowns.values()] == [False, False, True]


def test_a_loss_without_a_minimum_is_an_error():
    s = Scheme()
    s.minimise(-np.cosh(s.number("a", 1)))
    with pytest.raises(backsolve.ConvergenceError):
        s.solve()


def test_a_sampler_of_ones_own_is_trained_on_a_distance():
    z, s = scipy.stats.norm.ppf((np.arange(200) + 0.5) / 200), Scheme()
    draws = s.map(
        lambda k: s.root(lambda u: u**3 + u - k, 0.0), s.number("mean", 0) + s.number("sd", 1, range=(0, np.inf)) * z
    )
    observed = [scipy.optimize.brentq(lambda u, k=k: u**3 + u - k, -9, 9) for k in 3 + 0.5 * z[::-1]]
    s.minimise(s.distance(draws, observed))
    assert [own.value for own in s.solve().unknowns.values()] == pytest.approx([3, 0.5], rel=1e-5)


def test_scipy_minimises_the_objective():
    x, s = np.linspace(0, 1, 30), Scheme()
    f = s.function("f", "x", guess=0, form="network", size=[8, 8])
    s.observe("slope", f.derivative()(x) + f(x), np.cos(x) + np.sin(x))
    s.minimise(f(0.0) ** 2)
    objective = s.objective()
    assert len(objective.guess) == 97 and objective.check()
    found = scipy.optimize.minimize(objective, objective.guess, jac=True, method="BFGS")
    np.testing.assert_allclose(objective.evaluate(found.x, f(x)), np.sin(x), atol=1e-3)


def test_a_saved_result_keeps_its_functions_and_its_report(tmp_path):
    x, s = np.linspace(0, 1, 30), Scheme("A <b>title</b>")
    s.observe("total", np.cumsum(s.function("f", "x", guess=1)(x)), noisy(np.cumsum(1 + x), 0.05), at={"x": x})
    result = s.solve(output=tmp_path / "out")
    assert result.method == "scheme" and "total" in result.predict(x=x) and "<b>" not in result.report()
    for restored in backsolve.load(tmp_path / "out"), pickle.loads(pickle.dumps(result)):
        assert restored.predict(x=x).keys() == {"x", "f", "f_sd"}
        np.testing.assert_array_equal(restored.predict(x=x)["f_sd"], result.predict(x=x)["f_sd"])
        assert "Residuals of total" in restored.report()

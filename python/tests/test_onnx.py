"""Exported models pass ONNX's checker, and onnxruntime gives what `predict` does."""

import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest

import backsolve

pytestmark = pytest.mark.filterwarnings("ignore::backsolve.ResultWarning")


def run(model, points):
    onnx.checker.check_model(onnx.load_from_string(model), full_check=True)
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    about = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    places = {name: [labels.index(own) for own in points[name]] for name, labels in about["labels"].items()}
    kind = np.float32 if session.get_inputs()[0].type == "tensor(float)" else np.float64
    [outputs] = session.run(["outputs"], {"inputs": points.assign(**places)[about["inputs"]].to_numpy(kind)})
    return pd.DataFrame(outputs, columns=about["outputs"])


def assert_agrees(result, points, outputs, **options):
    expected = result.predict(points)[outputs]
    size = expected.abs().max(axis=None)
    for single, tolerance in ((False, 1e-8), (True, 2e-3)):
        found = run(result.to_onnx(single=single, **options), points)
        assert list(found) == outputs
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * size)


def level(rows, power):
    x = np.linspace(0, 1, rows)
    return pd.DataFrame({"held": 3.0, "x": 10 + 5 * x, "y": 100 + np.sin(8 * x) ** power})


@pytest.mark.parametrize(
    "network",
    [
        {},
        {"activation": "sine", "delays": 1, "decay": 1e-5, "steps": 20},
        {"activation": "silu", "linear_layers": [3], "decay": 1e-5, "steps": 20},
    ],
)
def test_composite_networks(network):
    result = backsolve.fit(level(24, 1), level(14, 2), level(8, 3), method="network", network=network)
    assert_agrees(result, level(57, 1), ["y"])


def test_labels_logarithms_and_several_targets(tmp_path, command):
    x = np.geomspace(1, 100, 18)
    frame = pd.DataFrame({"x": x, "alloy": np.resize(["c", "a", "b"], 18), "side": np.resize(["up", "down"], 18)})
    frame = frame.assign(life=x**-2 * np.resize([1, 2, 3], 18), mass=np.log(x) + np.resize([0, 1], 18))
    network = {"decay": 1e-5, "steps": 20}
    result = backsolve.fit(frame, target=["life", "mass"], log=["x", "life"], method="network", network=network)
    assert_agrees(result, frame, ["life", "mass"])
    assert_agrees(result, frame, ["life"], of="life")
    result.save(tmp_path / "alloys.result")
    assert "`alloy` counts" in command("export", tmp_path / "alloys.result").stdout
    assert (tmp_path / "alloys.onnx").read_bytes() == result.to_onnx()


def test_the_states_of_the_pinn_route():
    x, t = (grid.ravel() for grid in np.meshgrid(np.linspace(0, 1, 7), np.linspace(0, 1, 5)))
    points = pd.DataFrame({"x": x, "t": t})
    result = backsolve.solve(
        states=["u", "total(t)"],
        equations=["dt(u) = -k*u", "dt(total) = k"],
        domain={"x": {"range": [0, 1], "periodic": True}, "t": [0, 1]},
        unknown={"k": 1},
        data={"file": points.assign(u=(2 + np.sin(2 * np.pi * x)) * np.exp(-0.5 * t), total=0.5 * t), "sigma": 0.01},
        options={"method": "pinn"},
    )
    assert_agrees(result, points, ["u", "total"])


def test_an_unknown_law(tmp_path):
    result = backsolve.solve(backsolve.example("poisson-law", tmp_path), set={"unknown.X.form": "network"})
    [argument] = result.unknowns["X"].function.of
    assert_agrees(result, pd.DataFrame({argument.name: np.linspace(*argument.visited)}), ["X"])


def test_what_is_no_network_is_refused(decay, tmp_path):
    with pytest.raises(backsolve.InputError, match="pinn"):
        backsolve.solve(**decay).to_onnx()
    with pytest.raises(backsolve.InputError, match="method network"):
        backsolve.fit(level(9, 1), method="gp").to_onnx()
    with pytest.raises(backsolve.InputError, match=r"end it in \.onnx"):
        backsolve.fit(level(9, 1), method="network").to_onnx(tmp_path / "readings.csv")

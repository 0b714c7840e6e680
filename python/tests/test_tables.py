"""Tables as Python's libraries hold them give the same answer as plain arrays."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import backsolve

FORMS = {
    "lists": lambda t, y: {"t": list(t), "y": tuple(y)},
    "strided": lambda t, y: dict(zip("ty", np.column_stack([t, y])[::-1].T, strict=True)),
    "big-endian": lambda t, y: {"t": t.astype(">f8"), "y": y.astype(">f8")},
    "column vectors": lambda t, y: {"t": t[:, None], "y": y[:, None]},
    "structured": lambda t, y: np.rec.fromarrays([np.ones(len(t), "u1"), t, y], names="flag,t,y"),
    "masked": lambda t, y: {"t": np.append(t, 1), "y": np.ma.masked_equal(np.append(y, -999), -999)},
    "None": lambda t, y: {"t": [*t, 1], "y": [*y, None]},
    "NaN": lambda t, y: pd.DataFrame({"t": [*t, 1], "y": [*y, np.nan]}),
    "nullable": lambda t, y: pd.DataFrame({"t": [*t, 1], "y": [*y, None]}).convert_dtypes(),
    "objects": lambda t, y: pd.DataFrame({"t": [*t, 1], "y": [*y, pd.NA]}, dtype=object),
    "index": lambda t, y: pd.DataFrame({"t": t, "y": y}).set_index("t"),
    "series": lambda t, y: pd.Series(y, pd.Index(t, name="t"), name="y"),
    "idle columns": lambda t, y: pd.DataFrame(
        {"t": t, " y ": y, 7: 1j, "note": "ok", "lag": pd.Timedelta("1h"), "list": [[1]] * len(t), "wild": np.inf}
    ),
    "polars": lambda t, y: pl.DataFrame({"t": [*t, 1.0], "y": [*y, None], "note": "ok"}),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms(decay, form):
    expected = backsolve.solve(**decay).unknowns["k"]
    found = backsolve.solve(**decay | {"data": FORMS[form](**decay["data"])}).unknowns["k"]
    assert (found.value, found.sd) == pytest.approx((expected.value, expected.sd), rel=1e-6)


def test_single_precision_stays_inside_the_domain(decay):
    t = np.array([0.025, 0.05, 0.075, 0.1], np.float32)
    result = backsolve.solve(decay, domain={"t": [0, 0.1]}, data={"file": {"t": t, "y": np.exp(-7 * t)}, "sigma": 0.01})
    assert result.unknowns["k"].value == pytest.approx(7, rel=1e-4)


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_an_index_of_dates_is_time(decay, zone):
    # Berlin's clocks go forward during these days.
    start = pd.Timestamp("2024-03-30", tz=zone)
    frame = pd.DataFrame({"y": decay["data"]["y"]}, start + pd.to_timedelta(decay["data"]["t"], "D"))
    domain = {"t": {"range": [start, frame.index[-1]], "unit": "days"}}
    result = backsolve.solve(decay, domain=domain, data=frame)
    assert result.unknowns["k"].value == pytest.approx(backsolve.solve(**decay).unknowns["k"].value, rel=1e-6)
    predicted = result.predict(frame)
    assert predicted.index.equals(frame.index) and list(predicted) == ["y", "y_sd"]
    np.testing.assert_allclose(predicted.y, np.exp(-0.7 * decay["data"]["t"]), atol=2e-3)


def test_categories_label_experiments_and_come_back_unchanged(decay):
    rates = {"<b>, süd": 0.5, "NA": 0.9}
    frame = pd.DataFrame([{"site": site, "t": t, "y": np.exp(-k * t)} for site, k in rates.items() for t in (1, 2, 3)])
    frame = frame.astype({"site": "category"}).set_axis(list("abcabc"))
    unknown = {"k": {"guess": 1, "of": ["site"]}}
    result = backsolve.solve(**decay | {"inputs": ["site"], "unknown": unknown, "data": {"file": frame, "sigma": 0.01}})
    assert [own.value for own in result.unknowns.values()] == pytest.approx([0.5, 0.9], rel=1e-3)
    points = frame[["site", "t"]]
    predicted = result.predict(points)
    pd.testing.assert_frame_equal(predicted[["site", "t"]], points)
    np.testing.assert_allclose(predicted.y, frame.y, rtol=1e-3)
    assert list(points) == ["site", "t"]


def test_the_answer_takes_the_form_of_the_points(decay):
    result = backsolve.solve(**decay)
    expected = result.predict({"t": [1, 2]})["y"]
    np.testing.assert_array_equal(result.predict(pl.DataFrame({"t": [1, 2]})).get_column("y"), expected)
    np.testing.assert_array_equal(result.predict(pd.Series([1, 2], name="t")).y, expected)
    assert result.predict(t=[])["y"].shape == (0,)
    with pytest.raises(backsolve.InputError, match="broadcast"):
        result.predict(t=[1, 2], other=[1, 2, 3])


@pytest.mark.parametrize("named", [False, True])
def test_errors_may_be_arrays(decay, named):
    frame = pd.DataFrame(decay["data"])
    errors = 0.01 * frame.y
    expected = backsolve.solve(decay, data={"file": frame.assign(sd=errors), "sigma": "sd"}).unknowns
    assert (
        backsolve.solve(decay, data={"file": frame, "sigma": {"y": errors} if named else errors}).unknowns == expected
    )
    with pytest.raises(backsolve.InputError, match="another index"):
        backsolve.solve(decay, data={"file": frame, "sigma": errors[::-1]})


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    backsolve.solve(backsolve.example("poisson", "~/poisson"), output="~/saved")
    assert (tmp_path / "saved" / "result.json").exists() and backsolve.load("~/saved").status == "converged"

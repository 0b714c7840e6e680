import datetime
import html
import io
import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest

import backsolve


def without_time(summary):
    return {key: value for key, value in summary.items() if key != "seconds"}


def test_keywords_give_the_closed_form(decay):
    k = backsolve.solve(**decay).unknowns["k"]
    assert abs(k.value - 0.7) < 3 * k.sd < 0.01
    assert k.interval[0] < k.value < k.interval[1]
    assert k.determined and k.at_bound is None


def test_the_result_is_the_commands(pumping, command, tmp_path):
    printed = command("solve", pumping, "--json", "-o", tmp_path / "theirs")
    result = backsolve.solve(pumping, output=tmp_path / "ours")
    assert without_time(result.to_dict()) == without_time(json.loads(printed.stdout))
    assert result.statistics.aic == result["statistics"]["aic"] == json.loads(printed.stdout)["statistics"]["aic"]
    ours, theirs = ({path.name: path.read_bytes() for path in (tmp_path / own).iterdir()} for own in ("ours", "theirs"))
    assert ours.keys() == theirs.keys()
    assert ours["model.json"] == theirs["model.json"] and ours["readings.csv"] == theirs["readings.csv"]
    points = pumping.with_name("drawdown.csv")
    expected = pd.read_csv(io.StringIO(command("predict", tmp_path / "ours", points).stdout))
    np.testing.assert_allclose(
        backsolve.load(tmp_path / "theirs").predict(points)["s_sd"], expected["s_sd"], rtol=1e-12
    )


def test_a_problem_may_be_a_folder_a_text_or_a_dict(pumping, decay):
    expected = backsolve.solve(str(pumping)).unknowns
    frame = pd.read_csv(pumping.with_name("drawdown.csv"))
    assert backsolve.solve(pumping.parent).unknowns == expected
    assert backsolve.solve(pumping.read_text(), data=frame).unknowns == expected
    assert backsolve.solve(decay).unknowns == backsolve.solve(**decay).unknowns


def test_keywords_change_a_file(pumping, monkeypatch, tmp_path):
    usual = backsolve.solve(pumping).unknowns["T"].value
    frame = pd.read_csv(pumping.with_name("drawdown.csv"))
    doubled = frame.assign(s=2 * frame.s)
    monkeypatch.chdir(tmp_path)
    doubled.to_csv("doubled.csv", index=False)
    for keys in (
        {"define": {"Q": 0.3}},
        {"set": {"define.Q": 0.3}},
        {"data": doubled},
        {"data": "doubled.csv"},
        {"data": [{"file": doubled, "sigma": 0.02}]},
        {"tables": {"drawdown.csv": doubled}},
    ):
        assert backsolve.solve(pumping, **keys).unknowns["T"].value == pytest.approx(usual / 2, rel=1e-3), keys


def test_a_new_guess_keeps_the_range_and_a_new_table_keeps_its_entry(decay):
    decay |= {"unknown": {"k": {"guess": 1, "range": [0.8, 2]}}, "data": {"file": decay["data"], "sigma": 0.1}}
    with pytest.warns(backsolve.ResultWarning):
        result = backsolve.solve(decay, unknown={"k": 1.5}, data=decay["data"]["file"])
    assert result.unknowns["k"].at_bound == "lower"
    assert result.tables[0].sigma == 0.1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"tables": {"drawdwn.csv": {"s": [1]}}}, "names no file `drawdwn.csv`"),
        ({"data": [{"s": [1]}, {"s": [2]}]}, "1 entries under"),
        ({"data": np.ones((3, 2))}, "columns have no names"),
        ({"data": {"t": np.ones(3), "s": np.ones(3), "sigma": 0.1}}, "mixes columns"),
        ({"data": {"r": [1, 2], "t": [1, 2], "s": [1]}}, "same length"),
        ({"data": {"r": np.ones((2, 2)), "t": [1, 2], "s": [1, 2]}}, r"shape \(2, 2\)"),
        ({"data": {"r": [1, 2], "t": [1, 2], "s": [1, np.inf]}}, "line 1.*not a finite"),
        ({"unknowns": {"T": 2}}, "did you mean `unknown`"),
        ({"unknown": {"T": {"range": [0, None]}}}, "write inf"),
        ({"define": {"Q": lambda t: t}}, "formula as text"),
        ({"threads": 0}, "give 1 to"),
    ],
)
def test_slips_are_named(pumping, keys, message):
    with pytest.raises(backsolve.InputError, match=message):
        backsolve.solve(pumping, **keys)


def test_errors_are_the_commands_and_pickle(pumping, command):
    pumping.write_text(pumping.read_text().replace("T*lap(s)", "T*lap(z)"))
    with pytest.raises(ValueError, match="`z`") as caught:
        backsolve.solve(pumping)
    printed = command("solve", pumping)
    assert (printed.returncode, printed.stderr) == (2, f"error: {caught.value}\n")
    assert type(pickle.loads(pickle.dumps(caught.value))) is backsolve.InputError


def test_a_run_that_cannot_converge_raises(decay):
    decay |= {"equations": ["dt(y) = k*y^2", "y = 1 at t = 0"], "unknown": {"k": {"guess": 5, "range": [4, 6]}}}
    with pytest.raises(backsolve.ConvergenceError):
        backsolve.solve(**decay)


def test_warnings_point_at_the_caller_and_lose_no_result(decay, tmp_path):
    decay |= {"equations": ["dt(y) = -a*b*y", "y = 1 at t = 0"], "unknown": {"a": 1, "b": 1}}
    with pytest.warns(backsolve.ResultWarning) as caught:
        result = backsolve.solve(**decay)
    assert [str(own.message) for own in caught] == result.warnings
    assert caught[0].filename == __file__
    with pytest.raises(backsolve.ResultWarning):
        backsolve.solve(**decay, output=tmp_path / "kept")
    assert not backsolve.load(tmp_path / "kept").unknowns["a"].determined


def test_a_result_outlives_its_files(pumping, tmp_path):
    result = backsolve.solve(pumping, output=tmp_path / "saved")
    loaded = backsolve.load(tmp_path / "saved")
    shutil.rmtree(tmp_path)
    for copy in (loaded, pickle.loads(pickle.dumps(loaded)), pickle.loads(pickle.dumps(result))):
        assert repr(copy) == repr(result) and copy.report() == result.report()
        np.testing.assert_array_equal(copy.predict(r=30, t=[1, 9])["s_sd"], result.predict(r=30, t=[1, 9])["s_sd"])


def test_saving_spares_other_folders(decay, tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    with pytest.raises(backsolve.InputError, match="left alone"):
        backsolve.solve(**decay, output=tmp_path)
    with pytest.raises(backsolve.InputError, match="not a result folder"):
        backsolve.load(tmp_path)


def test_a_notebook_gets_the_report_in_a_frame(decay):
    result = backsolve.solve(**decay)
    page = result._repr_html_()
    assert page.count("<") == 2 and html.unescape(page.split('srcdoc="')[1].split('"')[0]) == result.report()
    assert "95% interval" in repr(result) and "statistics" in dir(result)


def test_predictions_broadcast_and_take_other_forcing(decay):
    result = backsolve.solve(**decay)
    k, t = result.unknowns["k"], np.arange(6.0).reshape(2, 3)
    predicted = result.predict(t=t)
    np.testing.assert_allclose(predicted["y"], np.exp(-k.value * t), rtol=1e-3)
    np.testing.assert_allclose(predicted["y_sd"], t * np.exp(-k.value * t) * k.sd, rtol=0.02, atol=1e-8)
    assert result.predict(t=1, define={"y0": 3})["y"] == pytest.approx(3 * np.exp(-k.value), rel=1e-4)
    assert result.predict(t=1, new_reading=True)["y_sd"] > result.predict(t=1)["y_sd"]
    assert result.predict(t=[1], sd=False).keys() == {"t", "y"}


def test_a_forecast_takes_another_table(decay):
    feed = {"file": {"t": [0, 9], "feed": [0, 0]}, "of": ["t"]}
    result = backsolve.solve(decay, equations="dt(y) = feed - k*y\ny = 1 at t = 0", define={"feed": feed})
    balanced = pd.DataFrame({"t": [0, 9], "feed": result.unknowns["k"].value})
    assert result.predict(t=8, define={"feed": balanced})["y"] == pytest.approx(1)


def test_samples_follow_the_posterior(decay):
    result = backsolve.solve(**decay)
    draws = result.sample(4000, seed=1)["k"]
    assert draws.std() == pytest.approx(result.unknowns["k"].sd, rel=0.1)
    assert not np.array_equal(draws, result.sample(4000, seed=2)["k"])


def test_simulation_needs_no_data(decay):
    del decay["data"]
    grid = backsolve.simulate(**decay)
    np.testing.assert_allclose(grid["y"], np.exp(-grid["t"]), rtol=1e-4)
    frame = backsolve.simulate(decay, pd.DataFrame({"t": [1, 2]}), unknown={"k": 2})
    np.testing.assert_allclose(frame.y, np.exp([-2, -4]), rtol=1e-3)


def test_an_unknown_function_has_a_table(tmp_path):
    result = backsolve.solve(backsolve.example("poisson-field", tmp_path))
    [name] = result.unknowns
    table = result.table(name)
    np.testing.assert_allclose(table[name], result.predict(x=table["x"])[name], rtol=1e-6)
    assert len(result.table()["model value"]) == result.statistics.readings


def test_numpy_and_datetime_values_stand_in_keys(decay):
    start = datetime.datetime(2024, 3, 1, tzinfo=datetime.UTC)
    changed = {
        "domain": {"t": {"range": (start, np.datetime64("2024-03-04")), "unit": "days"}},
        "unknown": {"k": {"guess": np.float32(1), "range": np.array([0, np.inf])}},
        "options": {"starts": np.int64(2), "method": None},
        "data": decay["data"] | {"t": pd.Timestamp(start) + pd.to_timedelta(decay["data"]["t"], "D")},
    }
    expected = backsolve.solve(**decay).unknowns["k"].value
    assert backsolve.solve(**decay | changed).unknowns["k"].value == pytest.approx(expected, rel=1e-5)


def test_models_are_compared_resumed_and_asked_for_advice(decay):
    plain = backsolve.solve(**decay)
    with pytest.warns(backsolve.ResultWarning):
        wrong = backsolve.solve(decay, equations=["dt(y) = -k*y^2", "y = 1 at t = 0"], start=plain)
    assert any("earlier" in note for note in wrong.notes)
    with pytest.warns(backsolve.ResultWarning):
        comparison = backsolve.compare({"first order": plain, "second order": wrong})
    assert comparison.results[0].weight > 0.99 and "second order" in repr(comparison)
    # The slope of exp(-k t) in k is greatest at t = 1/k.
    suggestion = plain.suggest(1, among={"t": np.linspace(0, 3, 61)})
    assert suggestion.table["t"] == pytest.approx([1 / 0.7], abs=0.05)
    assert pickle.loads(pickle.dumps(suggestion)) == suggestion
    assert plain.suggest(1, ranges={"t": 2}).table["t"] == [2]

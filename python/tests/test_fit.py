import io
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import backsolve
from backsolve import MultiFidelityClassifier, MultiFidelityRegressor

pytestmark = pytest.mark.filterwarnings("ignore::backsolve.ResultWarning")

X_LOW, X_HIGH, X_NEW = (np.linspace(0, 1, rows)[:, None] for rows in (40, 8, 101))


def cheap(x):
    return np.sin(18 * x[:, 0])


def accurate(x):
    return 2 * cheap(x) + x[:, 0]


LOW = [(X_LOW, cheap(X_LOW))]


@parametrize_with_checks([MultiFidelityRegressor(), MultiFidelityClassifier()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_cheap_rows_give_the_accurate_function_with_a_band_that_holds_it():
    model = MultiFidelityRegressor().fit(X_HIGH, accurate(X_HIGH), low=LOW)
    mean, sd = model.predict(X_NEW, return_std=True)
    assert np.abs(mean - accurate(X_NEW)).max() < 0.01
    assert np.mean(np.abs(mean - accurate(X_NEW)) < 3 * sd + 1e-9) > 0.9
    np.testing.assert_allclose(model.predict(X_NEW), mean, atol=1e-7)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X_NEW, return_std=True), (mean, sd))


def test_cross_validation_passes_the_cheap_rows_whole():
    folds, y = KFold(4, shuffle=True, random_state=0), accurate(X_HIGH)
    scoring = {"cv": folds, "scoring": "neg_root_mean_squared_error"}
    helped = cross_val_score(MultiFidelityRegressor(), X_HIGH, y, params={"low": LOW}, **scoring)
    alone = cross_val_score(MultiFidelityRegressor(), X_HIGH, y, **scoring)
    assert helped.mean() > -0.02 and alone.mean() < -0.5
    search = GridSearchCV(MultiFidelityRegressor(), {"robust": [False, True]}, **scoring).fit(X_HIGH, y, low=LOW)
    assert search.best_score_ > -0.02


def test_a_scaler_that_misses_the_cheap_rows_is_noticed():
    pipeline = make_pipeline(StandardScaler(), MultiFidelityRegressor())
    with pytest.warns(backsolve.ResultWarning, match="Pipeline"):
        pipeline.fit(X_HIGH + 300, accurate(X_HIGH), multifidelityregressor__low=[(X_LOW + 300, cheap(X_LOW))])


def test_frames_may_hold_labels_and_awkward_names():
    def frame(x):
        return pd.DataFrame({"y": x[:, 0], "y_sd": pd.Categorical(np.resize([7, 3, 5], len(x)))})

    def values(x):
        return x[:, 0] + np.resize([0, 4, 1], len(x))

    model = MultiFidelityRegressor().fit(frame(X_LOW), np.column_stack([values(X_LOW), -values(X_LOW)]))
    np.testing.assert_allclose(model.predict(frame(X_NEW)), np.column_stack([values(X_NEW), -values(X_NEW)]), atol=0.01)
    with pytest.raises(ValueError, match="no `y_sd` called `9`"):
        model.predict(frame(X_NEW).assign(y_sd=pd.Categorical([9] * len(X_NEW))))


@pytest.mark.parametrize("low", [LOW[0], [(X_LOW, cheap(X_HIGH))], [(np.hstack([X_LOW, X_LOW]), cheap(X_LOW))]])
def test_malformed_levels_are_refused(low):
    with pytest.raises(ValueError, match=r"list of pairs|inconsistent numbers|2 features"):
        MultiFidelityRegressor().fit(X_HIGH, accurate(X_HIGH), low=low)


def test_cheap_labels_help_the_classifier():
    def labels(x):
        return np.where(cheap(x) > 0, "NA", "1.0")

    dense, few = np.linspace(0, 1, 120)[:, None], np.linspace(0.02, 0.98, 9)[:, None]
    model = MultiFidelityClassifier().fit(few, labels(few), low=[(dense, labels(dense))])
    assert list(model.classes_) == ["1.0", "NA"]
    assert (
        model.score(X_NEW, labels(X_NEW))
        > 0.9
        > MultiFidelityClassifier().fit(few, labels(few)).score(X_NEW, labels(X_NEW))
    )


def test_a_fit_of_frames_is_the_commands(tmp_path, command):
    low, high = (pd.DataFrame({"x": x[:, 0], "y": f(x)}) for x, f in ((X_LOW, cheap), (X_HIGH, accurate)))
    for name, frame in {"low": low, "high": high, "new": pd.DataFrame({"x": X_NEW[:, 0]})}.items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    command("fit", tmp_path / "low.csv", tmp_path / "high.csv", "-o", tmp_path / "theirs")
    ours, theirs = (
        backsolve.fit(low, high.rename_axis("run"), output=tmp_path / "ours"),
        backsolve.load(tmp_path / "theirs"),
    )
    assert ours.targets["y"].error == theirs.targets["y"].error and "error" in repr(theirs)
    printed = pd.read_csv(io.StringIO(command("predict", tmp_path / "ours", tmp_path / "new.csv").stdout))
    np.testing.assert_allclose(theirs.predict(x=X_NEW[:, 0])["y_sd"], printed.y_sd, rtol=1e-9)
    theirs.save(tmp_path / "copy")
    assert backsolve.load(tmp_path / "copy").report() == theirs.report()
    assert len(theirs.suggest(3, costs=[1, 10]).table["x"]) == 3


def test_options_of_a_fit_arrive():
    x = np.geomspace(1, 1e4, 18)
    frame = pd.DataFrame({"x": x, "kind": pd.Categorical(np.resize([1, 2], 18)), "batch": np.arange(18) % 3})
    frame["y"] = x**2 * np.resize([1, 5], 18)
    result = backsolve.fit(frame, log=["x", "y"], groups="batch", test=frame[:4])
    assert result.predict(x=50, kind=2)["y"] == pytest.approx(12_500, rel=0.01)
    assert result.targets["y"].test and result.targets["y"].groups
    for options, message in (
        ({"method": "forest"}, "forest"),
        ({"method": "network", "network": {"layers": [3]}}, "low_layers"),
        ({"network": {"delays": 1}}, "method"),
    ):
        with pytest.raises(backsolve.InputError, match=message):
            backsolve.fit(frame, **options)


def test_labels_that_came_as_numbers_go_back_as_numbers():
    x = np.linspace(0, 1, 12)
    predicted = backsolve.fit({"x": x, "fails": x > 0.5}, classify=True).predict(x=[0, np.nan, 1])
    np.testing.assert_array_equal(predicted["fails"], [False, np.nan, True])

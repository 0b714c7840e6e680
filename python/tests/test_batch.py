import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import backsolve


def readings(k):
    t = np.linspace(0.25, 3, 12)
    return {"t": t, "y": np.exp(-k * t) + 1e-4 * np.random.default_rng(1).standard_normal(12)}


def rates(results):
    return [result.unknowns["k"].value for result in results]


class Counting(ThreadPoolExecutor):
    submitted = 0

    def submit(self, *arguments):
        self.submitted += 1
        return super().submit(*arguments)


def test_items_are_tables_keys_or_problems(decay, pumping):
    results = backsolve.solve_many([readings(0.3), {"data": readings(0.5), "unknown": {"k": 2}}], **decay)
    assert rates(results) == pytest.approx([0.3, 0.5], abs=1e-3)
    first, second, third = backsolve.solve_many(iter([decay, pumping, {"problem": pumping, "define": {"Q": 1.2}}]))
    assert first.unknowns == backsolve.solve(decay).unknowns
    assert third.unknowns["T"].value == pytest.approx(2 * second.unknowns["T"].value, rel=1e-3)
    assert backsolve.solve_many([]) == []


def test_groups_of_a_frame_are_tabulated_and_a_failure_loses_nothing(decay, tmp_path):
    frame = pd.concat(
        pd.DataFrame(readings(k)).assign(well=well) for well, k in {"../A": 0.2, "B": 0.4, "C": 1}.items()
    )
    frame.loc[frame.well == "B", "t"] *= -1
    with pytest.warns(backsolve.ResultWarning, match="1 of 3 problems failed.*'B'"):
        results = backsolve.solve_many(frame.groupby("well"), problem=decay, output=tmp_path / "wells")
    assert isinstance(results["B"], backsolve.InputError)
    table = pd.DataFrame(backsolve.tabulate(results)).set_index("name")
    np.testing.assert_allclose(table.k, [0.2, np.nan, 1], atol=1e-3)
    assert list(table.k_determined) == [True, False, True] and table.remarks["B"] == str(results["B"])
    assert sorted(path.name for path in tmp_path.glob("*/*")) == ["..%2FA.result", "C.result"]


def test_a_rerun_solves_only_what_is_missing_changed_or_damaged(decay, tmp_path):
    problems = {name: readings(k) for name, k in zip("abcde", [0.1, 0.2, 0.3, 0.4, 0.5], strict=True)}
    backsolve.solve_many({name: problems[name] for name in "abcd"}, problem=decay, output=tmp_path)
    problems["b"] = readings(0.9)
    (tmp_path / "c.result" / "model.json").write_text("{")
    with Counting() as executor:
        results = backsolve.solve_many(problems, problem=decay, output=tmp_path, executor=executor)
        assert executor.submitted == 3
        backsolve.solve_many(problems, problem=decay, output=tmp_path, executor=executor, seed=1)
        assert executor.submitted == 8
    assert rates(results.values()) == pytest.approx([0.1, 0.9, 0.3, 0.4, 0.5], abs=1e-3)


@pytest.mark.parametrize("example", ["poisson-field", "layered-soil"])
def test_a_rerun_knows_problems_with_functions_and_tables(tmp_path, example):
    problem = backsolve.example(example, tmp_path / "example")
    with Counting() as executor:
        [first], [again] = (backsolve.solve_many([problem], output=tmp_path, executor=executor) for _ in range(2))
    assert executor.submitted == 1
    assert first.unknowns == again.unknowns == backsolve.solve(problem).unknowns


def test_names_that_would_share_a_folder_are_refused(decay, tmp_path):
    with pytest.raises(backsolve.InputError, match="share a result folder"):
        backsolve.solve_many({"well": decay, "Well": decay}, output=tmp_path)


def test_an_interrupted_batch_keeps_what_it_solved(decay, endless, tmp_path):
    def interrupt(_name, _outcome):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        backsolve.solve_many([decay, endless, endless, endless], output=tmp_path, callback=interrupt)
    assert [path.name for path in tmp_path.iterdir()] == ["0.result"]


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_dask_worker_is_killed_midway_and_nothing_is_lost(pumping, tmp_path):
    problems = [{"define": {"Q": 0.5 + 0.01 * index}} for index in range(24)]
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**settings, local_directory=tmp_path / "dask") as cluster, Client(cluster) as client:
        pids, stranded = client.run(os.getpid), []

        def kill_a_busy_worker(_index, _outcome):
            if not stranded and (busy := [own for own in client.processing().items() if own[1]]):
                stranded.extend(busy[0][1])
                os.kill(pids[busy[0][0]], signal.SIGKILL)

        results = backsolve.solve_many(
            problems, problem=pumping, output=tmp_path / "all", executor=client, callback=kill_a_busy_worker
        )
        assert stranded and set(client.run(os.getpid).values()) != set(pids.values())
    expected = backsolve.solve_many(problems, problem=pumping)
    assert [result.unknowns for result in results] == [result.unknowns for result in expected]
    saved = [backsolve.load(tmp_path / "all" / f"{index}.result") for index in range(len(problems))]
    assert [result.unknowns for result in saved] == [result.unknowns for result in expected]

"""joblib's work and the command line on a cluster."""

import json
import os
import socket

import joblib
import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_val_score
from typer.testing import CliRunner

import dualsvm
from dualsvm import SVC, InputError, UnavailableError
from dualsvm.cli import COMMANDS, build_app
from dualsvm.cli.cluster import on_cluster

X, Y = load_iris(return_X_y=True)


def tasks_run(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_no_address_changes_nothing():
    with on_cluster(None):
        assert joblib.effective_n_jobs(None) == 1


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(UnavailableError, match="'dask' extra"), on_cluster("tcp://127.0.0.1:1"):
        pass


def test_an_address_that_does_not_answer(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("dualsvm.cli.cluster.CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(InputError, match="No Dask scheduler answers"), on_cluster(address):
            pass


def test_class_pairs_and_cross_validation(client):
    model = SVC(kernel="linear", backend="ipm")
    coef, scores = model.fit(X, Y).coef_, cross_val_score(model, X, Y)
    with on_cluster(client.scheduler.address):
        assert os.getpid() not in joblib.Parallel()(joblib.delayed(os.getpid)() for _ in range(2))
        before = tasks_run(client)
        np.testing.assert_allclose(model.fit(X, Y).coef_, coef, atol=1e-12)
        between = tasks_run(client)
        np.testing.assert_array_equal(cross_val_score(model, X, Y), scores)
        assert before < between < tasks_run(client)


def test_compare_command(client):
    before = tasks_run(client)
    arguments = [
        "compare",
        "iris",
        "--backends",
        "ipm,smo",
        "--json",
        "--scheduler",
        client.scheduler.address,
    ]
    result = CliRunner().invoke(build_app(COMMANDS), arguments)
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["verdict"] == "agree"
    assert tasks_run(client) > before


@pytest.mark.filterwarnings("ignore:.*takes scaled features")
def test_fit_command_on_parquet(client, tmp_path):
    data = tmp_path / "iris.parquet"
    load_iris(as_frame=True).frame[50:].to_parquet(data)
    models = []
    for name, flags in [("here", []), ("there", ["--scheduler", client.scheduler.address])]:
        arguments = [
            "fit",
            str(data),
            "--kernel",
            "linear",
            "--scale",
            "standard",
            "-o",
            str(tmp_path / name),
        ]
        before = tasks_run(client)
        result = CliRunner().invoke(build_app(COMMANDS), arguments + flags)
        assert result.exit_code == 0, result.output
        assert (tasks_run(client) > before) == bool(flags)
        models.append(dualsvm.load(tmp_path / name))
    np.testing.assert_allclose(models[0].coef_, models[1].coef_, atol=1e-9)


def test_lost_work_is_an_error_of_ours(client):
    from distributed import KilledWorker
    from distributed.client import FutureCancelledError

    lost = {
        "killed every worker": KilledWorker("task", None, 3),
        "dropped the work": FutureCancelledError("task", "scheduler-connection-lost"),
    }
    for words, error in lost.items():
        with pytest.raises(dualsvm.DualSVMError, match=words), on_cluster(client.scheduler.address):
            raise error

"""Training on a real cluster of processes."""

import itertools
import os
import signal

import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from sklearn.model_selection import cross_val_score

from sbbgpu.backends.cluster import Cluster
from sbbgpu.backends.cpu import Cpu
from sbbgpu.backends.cuda_setup import DeviceError, open_cuda
from sbbgpu.backends.measures import MOMENTS
from sbbgpu.backends.workers import Workers
from sbbgpu.boosting import working_sets
from sbbgpu.programs.lowering import Jobs
from sbbgpu.programs.programs import Programs
from tests.problems import assert_same_model, checkerboard, messy_problem, problem, quick
from tests.tree_steps import grown

BRIEF = {"effort": 0.002, "n_generations": 3, "max_instructions": 40}
JOBS = Jobs.bids(Programs.parse(["r0 = cos(x1); r1 = exp(x0); r0 = r0 * r1", "r0 = x2"]).code)


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def both(kind, client, **parameters):
    options = BRIEF | parameters
    return quick(kind, scheduler=client.scheduler.address, **options), quick(kind, **options)


@pytest.mark.parametrize("points", [[0], [3, 49, 50, 99], [], range(100)])
def test_spread_tables_act_like_whole_ones(client, points):
    X = np.random.default_rng(0).normal(size=(100, 3))
    X[:, 2], results = np.isin(np.arange(100), points), []
    for backend in (Cluster(Workers(client, "cpu", 1, None)), Cpu()):
        table, tape = backend.place(X), backend.lower(JOBS)
        backend.store(tape, table, out := backend.empty((2, table.shape[1]), np.float32))
        taken = backend.take(out, np.array([1, 0]), backend.nonzero(table[2]))
        results.append([backend.sums(tape, table, MOMENTS, table[1:]), taken])
    np.testing.assert_equal(*results)


def test_summed_histograms_grow_the_same_trees(client):
    spread, local = grown(Cluster(Workers(client, "cpu", 1, None)), 0), grown(Cpu(), 0)
    assert len(local[0]) and [tree.tolist() for tree in spread] == [tree.tolist() for tree in local]


def test_a_mixed_cluster_gets_a_tape_that_suits_both(client, cuda_device):
    cluster, gpu = Cluster(Workers(client, "cpu", 1, None)), open_cuda(None)
    cluster._slots = [gpu.hardware.max_slots]
    X, tape = np.random.default_rng(0).normal(size=(100, 3)), cluster.lower(JOBS)
    on_cpu, on_gpu = (b.sums(tape, t := b.place(X), MOMENTS, t[1:]) for b in (cluster, gpu))
    assert on_cpu.any() and (on_cpu == on_gpu).all()


@pytest.mark.parametrize("largest_allocation", [2**40, 12_000])
def test_workers_with_gpus_give_the_same_model(emulator, largest_allocation, recwarn):
    """They run in this process, which has the emulated GPU. A full one streams."""
    X, y = problem("regression", 1400)
    open_cuda(None)
    emulator.largest_allocation = largest_allocation
    options = {"threads_per_worker": 1, "processes": False, "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        spread, local = both("regression", client, max_instructions=200, levels=2, n_teams=8)
        spread.set_params(device="cuda").fit(X, y)
    assert spread.history_ == local.set_params(device="cpu").fit(X, y).history_
    assert len(emulator.launches) > 100
    n_streamed = sum("streamed" in str(warning.message) for warning in recwarn)
    assert n_streamed == (2 if largest_allocation < 2**40 else 0)


def test_the_cluster_scores_by_the_users_fitness(client):
    X, y = problem("auto", 300)
    models = both("auto", client, fitness=lambda y, guess: np.mean(y == guess))
    spread, local = (model.fit(X, y).history_ for model in models)
    assert spread == local


def test_the_cluster_gives_the_same_model(client):
    X, y = problem("auto", 300)
    spread, local = (model.fit(X, y) for model in both("auto", client, n_jobs=2))
    assert spread.device_ == "dask" and spread.history_ == local.history_
    assert spread.n_instructions_ > 0
    assert_same_model(spread, local, X)


def test_the_cluster_grows_the_same_deep_levels(client):
    X, y = checkerboard(2500, 3)
    options = {"max_instructions": None, "working_rows": 1000, "n_generations": 1}
    spread, local = (model.fit(X, y) for model in both("auto", client, **options))
    assert spread.history_ == local.history_ and len(local.model_.form.trees) > 3
    assert_same_model(spread, local, X)


def test_dask_arrays_and_frames_stay_on_the_workers(client, monkeypatch):
    monkeypatch.setattr(working_sets, "_USE_PER_RENEWAL", 0)
    X, y = problem("regression", 2500)
    frame, labels = messy_problem("auto", 2500)
    for kind, data, parts in [
        ("regression", (X, y), (da.from_array(X, 700).persist(), da.from_array(y))),
        ("auto", (frame, labels), (dd.from_pandas(frame, 3), dd.from_pandas(labels, 3))),
    ]:
        spread, local = both(kind, client, working_rows=1000)
        assert_same_model(spread.fit(*parts), local.fit(*data), data[0])
        assert (spread.predict(parts[0]) == local.predict(data[0])).all()


def test_joblib_spreads_whole_fits(client):
    X, y = problem("auto")
    with joblib.parallel_config(backend="dask"):
        scores = cross_val_score(quick("auto", **BRIEF), X, y, cv=2, n_jobs=2)
    assert (scores == cross_val_score(quick("auto", **BRIEF), X, y, cv=2)).all()


def test_faults_are_named(client):
    spread, _ = both("auto", client)
    with pytest.raises(DeviceError):
        spread.set_params(device="cuda:999").fit(*problem("auto"))
    with pytest.raises(ValueError, match="must be an address"):
        spread.set_params(scheduler=client).fit(*problem("auto"))


def test_a_lost_scheduler_is_named(client, monkeypatch):
    def reset(**_):
        raise ConnectionResetError

    workers = Workers(client, "cpu", 1, None)
    monkeypatch.setattr(client, "scheduler_info", reset)
    for call in (workers._check, lambda: Workers(client, "cpu", 1, None)):
        with pytest.raises(DeviceError, match="scheduler was lost"):
            call()


@pytest.mark.parametrize("is_direct", [False, True])
def test_a_killed_worker_changes_nothing(client, is_direct, monkeypatch):
    monkeypatch.setattr(client, "direct_to_workers", is_direct)
    client.wait_for_workers(2)
    (X, y), calls = problem("regression", 1500), itertools.count()
    victim = min(client.run(os.getpid).values())
    spread, local = both("regression", client, working_rows=1000)
    spread.callback = lambda _: next(calls) == 2 and os.kill(victim, signal.SIGKILL)
    with pytest.warns(UserWarning, match="was lost"):
        spread.fit(da.from_array(X, 400), y)
    assert spread.history_ == local.fit(X, y).history_ and len(local.history_) > 4
    assert_same_model(spread, local, X)

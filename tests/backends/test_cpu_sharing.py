"""Threads that share one run of the interpreter must give one thread's bits."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sbbgpu.backends import cpu_board, cpu_sharing
from sbbgpu.backends.cpu import Cpu
from sbbgpu.backends.cpu_interpreter import TARGET
from sbbgpu.backends.measures import MOMENTS
from sbbgpu.programs.lowering import Jobs, lower
from tests.backends import samples


def results(n_threads, tape, table, n_points):
    cpu, out = Cpu(n_threads), np.full((tape.n_jobs, n_points), np.nan, np.float32)
    cpu.store(tape, table, out)
    return out, cpu.sums(tape, table, MOMENTS, table[:2])


@pytest.mark.parametrize("wave_work", [1 << 12, 1 << 28])
def test_callers_side_by_side_with_any_threads_get_the_same_results(wave_work, monkeypatch):
    def case(seed):
        rng = np.random.default_rng(seed)
        n_points, n_programs, n_steps = (10 ** rng.uniform(0, [4, 2, 3])).astype(int).tolist()
        jobs = Jobs.bids(samples.programs(n_programs, seed).code)
        tape = lower(jobs, TARGET._replace(segment_steps=n_steps))
        return tape, Cpu().place(samples.points(n_points, seed)), n_points

    cases = [(arguments := case(seed), results(1, *arguments)) for seed in range(60)]
    monkeypatch.setattr(cpu_sharing, "_THREAD_WORK", 64)
    monkeypatch.setattr(cpu_sharing, "_WAVE_WORK", wave_work)

    def check(caller):
        for index, (arguments, expected) in enumerate(cases):
            np.testing.assert_equal(results(1 + (caller + index) % 5, *arguments), expected)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check, range(3)))


def test_a_task_without_memory_raises_and_leaves_the_threads_usable(job):
    with pytest.raises(MemoryError, match="interpreter"):
        results(2, job[0]._replace(n_slots=1 << 50), *job[1:])
    np.testing.assert_equal(results(2, *job), results(1, *job))


@pytest.fixture
def job():
    tape = Cpu().lower(Jobs.bids(samples.programs(50).code))
    return tape, Cpu().place(samples.points(20_000)), 20_000


def test_a_call_within_a_call_leaves_it_alone(job, monkeypatch):
    """As from a signal handler, just after the outer job was written."""
    serve, inner = cpu_sharing._serve, []

    def interrupted(board, thread, posted):
        if thread == 0 and not inner:
            inner.append(None)
            inner.append(results(2, *job))
        serve(board, thread, posted)

    monkeypatch.setattr(cpu_sharing, "_serve", interrupted)
    outer, expected = results(2, *job), results(1, *job)
    np.testing.assert_equal([outer, inner[1]], [expected, expected])


def test_the_caller_works_alone_once_the_pool_has_shut_down(job, monkeypatch):
    (pool := ThreadPoolExecutor()).shutdown()
    monkeypatch.setattr(cpu_board, "thread_pool", lambda _: pool)
    monkeypatch.setattr(cpu_sharing, "_idle_boards", lambda _: [])
    np.testing.assert_equal(results(2, *job), results(1, *job))


def test_threads_that_cannot_run_get_no_totals(job):
    assert cpu_sharing.threads_for(job[0], 10**9, 10**6) == os.cpu_count() + 1

"""The threads of a round's tasks."""

import threading

from sbbgpu.backends.cpu import Cpu
from sbbgpu.backends.cuda_setup import open_cuda
from sbbgpu.boosting.side_by_side import side_by_side


def test_tasks_that_are_alike_divide_the_threads():
    cpu = Cpu()
    assert side_by_side([lambda: cpu.n_threads], cpu, 2, True) == [2]
    assert side_by_side([lambda: cpu.n_threads] * 4, cpu, 2, True)[0] == 1
    assert side_by_side([lambda: cpu.n_threads] * 4, cpu, 2, False) == [2] * 4


def test_a_gpus_tasks_stay_on_the_callers_thread(emulator):
    threads = side_by_side([threading.get_ident] * 9, open_cuda(0), 4, True)
    assert threads == [threading.get_ident()] * 9

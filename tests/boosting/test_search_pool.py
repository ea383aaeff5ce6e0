"""The threads of a round's searches."""

from sbbgpu.backends.cpu import Cpu
from sbbgpu.boosting.search_pool import SearchPool


def test_the_last_search_gets_every_thread():
    pool, threads = SearchPool(cpu := Cpu(), 2, 100), []
    pool.run(lambda _: threads.append(cpu.n_threads), 1)
    pool.run(lambda _: threads.append(cpu.n_threads), 4)
    assert threads[:2] == [2, 1] and cpu.n_threads == 2


def test_a_lost_turn_stops_no_search():
    pool, done = SearchPool(Cpu(), 2, 100), []
    pool._take_turn()
    pool.run(done.append, 3)
    assert sorted(done) == [0, 1, 2]

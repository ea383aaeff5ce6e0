"""The threads of a round's searches."""

from sbbgpu.backends.cpu import Cpu
from sbbgpu.evolution.crew import Crew


def test_the_last_search_gets_every_thread():
    crew, threads = Crew(cpu := Cpu(), 2, 100), []
    crew.run(lambda _: threads.append(cpu.n_threads), 1)
    crew.run(lambda _: threads.append(cpu.n_threads), 4)
    assert threads[:2] == [2, 1] and cpu.n_threads == 2


def test_a_lost_turn_stops_no_search():
    crew, done = Crew(Cpu(), 2, 100), []
    crew._take_turn()
    crew.run(done.append, 3)
    assert sorted(done) == [0, 1, 2]

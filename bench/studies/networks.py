"""NEAT on the truck. neat-python evolves the networks, which play as teams of programs."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import neat
import numpy as np

from bench.studies.common import Row
from bench.studies.control import fresh_starts
from sbbgpu import Programs
from sbbgpu.policies.player import Player
from sbbgpu.policies.scaling import make_features
from sbbgpu.programs.encoding import CONSTANT, FEATURE, REGISTER
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.teams import Teams
from sbbgpu.tasks.truck import Truck
from sbbgpu.variation.random import generator, uniforms

N_POINTS, POINT_GAP = 120, 20
OP = Programs.opcodes


def load_config() -> Any:
    kinds = neat.DefaultGenome, neat.DefaultReproduction, neat.DefaultSpeciesSet
    return neat.Config(*kinds, neat.DefaultStagnation, Path(__file__).with_name("neat.ini"))


def as_programs(network: Any) -> list[np.ndarray]:
    """A program per output. It bids the sigmoid's argument, within the range where that matters."""

    def with_number(name: str, value: float, dest: int = 0) -> tuple[Any, ...]:
        return OP[name], dest, CONSTANT, 0, value

    places = {node: (FEATURE, i) for i, node in enumerate(network.input_nodes)}
    bids = {node: [with_number("copy", -100)] for node in network.output_nodes}  # unconnected
    code: list[tuple[Any, ...]] = []
    for register, (node, _, _, bias, _, links) in enumerate(network.node_evals, 1):
        code.append(with_number("copy", 5 * bias))
        code += [(OP["addmul"], 0, *places[i], 5 * weight) for i, weight in links if i in places]
        code += [with_number("min", 37), with_number("max", -60)]
        bids[node], places[node] = code.copy(), (REGISTER, register)
        code += [with_number("mul", -1), (OP["exp"], 0, REGISTER, 0, 0), with_number("add", 1)]
        code += [with_number("copy", 1, register), (OP["div"], register, REGISTER, 0, 0)]
    return [np.array(bids[node], Programs.dtype) for node in network.output_nodes]


def as_teams(genomes: Sequence[Any], config: Any) -> Hierarchy:
    networks = (neat.nn.FeedForwardNetwork.create(genome, config) for genome in genomes)
    programs = Programs.from_rows([row for network in networks for row in as_programs(network)])
    n_outputs, members = config.genome_config.num_outputs, np.arange(len(programs))
    teams = Teams(members, np.full(len(genomes), n_outputs))
    return Hierarchy(programs, teams, members % n_outputs, np.arange(len(genomes)))


def run_neat(task: Truck, n_episodes: int, seed: int) -> Row:
    """Evolve on random subsets of starts, as in section 7.2.2, until `n_episodes` are spent.

    The inputs are scaled, since positions in metres would saturate the sigmoids.
    """
    config, rng = load_config(), generator(seed)
    player = Player(task, make_features(*task.scaling()), n_jobs=1)
    population, starts = neat.Population(config, seed=seed), task.starts(rng, N_POINTS)
    genomes: list[Any] = []

    def evaluate(pairs: list[tuple[int, Any]], _: Any) -> None:
        genomes[:] = [genome for _, genome in pairs]
        rewards = player.results(as_teams(genomes, config), starts).rewards
        for genome, row in zip(genomes, rewards, strict=True):
            genome.fitness = float(row.sum())
        starts[uniforms(rng, N_POINTS).argsort()[:POINT_GAP]] = task.starts(rng, POINT_GAP)

    population.run(evaluate, math.ceil(n_episodes / (config.pop_size * N_POINTS)))
    networks = as_teams(genomes, config)
    best = player.results(networks, task.test_starts(rng, 1000)).rewards.mean(axis=1).argmax()
    solved = player.results(networks, fresh_starts(task, 1000)).solved
    return {"best host": solved[best].sum(), "population": solved.any(axis=0).sum()}

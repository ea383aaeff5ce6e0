"""The studies' baselines are what they claim to be, and a study runs from its command."""

import random

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from sbbgpu import Evaluator

pytest.importorskip("matplotlib")


def test_networks_choose_as_neat_python_does():
    neat = pytest.importorskip("neat")
    from bench.studies.networks import as_teams, load_config

    config = load_config()
    genomes = list(neat.Population(config, seed=0).population.values())[:20]
    for genome in genomes:
        for _ in range(random.randrange(8)):
            genome.mutate_add_node(config.genome_config)
            genome.mutate_add_connection(config.genome_config)
    X, h = np.random.default_rng(0).normal(size=(100, 4)), as_teams(genomes, config)
    networks = [neat.nn.FeedForwardNetwork.create(genome, config) for genome in genomes]
    expected = [[np.argmax(network.activate(x)) for x in X] for network in networks]
    assert np.mean(Evaluator(X, "cpu").choices(h.programs, h.teams, h.actions) == expected) > 0.998


def test_the_monolithic_study_runs_and_its_single_program_learns(tmp_path, monkeypatch):
    from bench.studies import monolithic

    X = np.random.default_rng(0).normal(size=(300, 3))
    (tmp_path / "toy").mkdir()
    pd.DataFrame(X).assign(y=X[:, 0] > X[:, 1]).to_csv(tmp_path / "toy/data.csv.gz", index=False)
    monkeypatch.setattr(monolithic, "SETS", ["toy"])
    options = ["--seeds", "2", "--generations", "60", "--out", str(tmp_path)]
    result = CliRunner().invoke(monolithic.main, [str(tmp_path), *options], catch_exceptions=False)
    assert "| toy | monolithic |" in result.output and "p = " in result.output
    assert pd.read_csv(tmp_path / "monolithic.csv")["accuracy"].min() > 0.85
    assert (tmp_path / "monolithic.png").stat().st_size < 30_000

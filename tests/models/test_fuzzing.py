"""Random damage to stored models and to program text. Set FUZZ_ROUNDS for a longer run."""

import copy
import os
import random
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sbbgpu import Evaluator, Programs, load
from sbbgpu.models.container import read_container
from sbbgpu.programs.text import format_program, parse_program

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 40))
STORED = Path(__file__).parent / "stored"
MODELS = sorted(path.name for path in STORED.glob("v*.h5") if "checkpoint" not in path.name)
ODD_VALUES = [None, True, -1, 0, 3, 2**31, 10**30, 0.5, 1e999, "", "x", "U999999999", [], [[]], {}]
ODD_NUMBERS = [-(2**31), -2, -1, 0, 1, 2, 5, 63, 64, 255, 2**31 - 1, 1e300, np.nan, np.inf]


def mutate_json(node, rng):
    """Change, drop or repeat one value at a random depth."""
    key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
    if node[key] and isinstance(node[key], dict | list) and rng.random() < 0.8:
        mutate_json(node[key], rng)
    elif rng.random() < 0.15:
        del node[key]
    elif isinstance(node, list) and rng.random() < 0.2:
        node.append(node[key])
    else:
        node[key] = copy.deepcopy(rng.choice(ODD_VALUES))


def mutate_array(array, rng):
    if array.size and rng.random() < 0.7:
        values = array[rng.choice(array.dtype.names)] if array.dtype.names else array
        with np.errstate(all="ignore"):
            values.flat[rng.randrange(values.size)] = np.array(rng.choice(ODD_NUMBERS)).astype(
                values.dtype
            )
        return array
    other_type = np.ones(array.shape, rng.choice(["u1", "u8", ">i4", "f2", "f8", "c8", "S2", "?"]))
    shapes = [array[1:], array[:0], array[None], array[::-1], np.r_[array, array], np.array(1)]
    return rng.choice([*shapes, other_type, other_type])


def use(model):
    """All that users do with a model. It may refuse the rows, but only with ValueError."""
    rows = pd.read_csv(STORED / "v1_rows.csv")
    with suppress(ValueError):
        if hasattr(model, "act"):
            model.act(np.ones((3, len(model.columns_.names))))
        else:
            assert not pd.isna(model.predict(rows.reindex(columns=model.columns_.names))).any()
    assert model.explain() and model.n_instructions_ >= 0


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("name", MODELS)
def test_a_model_under_a_sound_checksum_is_refused_or_usable(name, monkeypatch):
    sound, n_refused = read_container(STORED / name), 0
    for seed in range(ROUNDS):
        rng, (document, arrays) = random.Random(f"{name} {seed}"), copy.deepcopy(sound)
        if seed % 2:
            mutate_json(document, rng)
        else:
            key = rng.choice(sorted(arrays))
            arrays[key] = mutate_array(arrays[key], rng)
        contents = document, arrays
        monkeypatch.setattr("sbbgpu.estimators.loading.read_container", lambda _, c=contents: c)
        try:
            model = load(name)
        except ValueError:
            n_refused += 1
        else:
            use(model)
    assert ROUNDS / 4 < n_refused < ROUNDS


def test_damaged_bytes_are_refused_or_harmless(tmp_path):
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        original = STORED / rng.choice(MODELS)
        content = bytearray(original.read_bytes())
        start = rng.randrange(len(content))
        content[start : start + rng.choice([0, 1, 8, 64])] = rng.randbytes(rng.choice([1, 8, 64]))
        (path := tmp_path / "damaged.h5").write_bytes(content)
        with suppress(ValueError):
            assert load(path).explain() == load(original).explain()


def test_damaged_program_text_is_refused_or_runs():
    sound = "r0 = r0 + x3; r1 = cos(x0); r0 = r0 * r1\nr2 = r2 + 2.5 * x1; r0 = negif(r0, -1e-3)"
    pieces = [*"rx019=+-*/(),.;e \n\0{}²٣", "99999999999", "e999", "nan", "exp(", "__import__", ""]
    evaluator, n_parsed = Evaluator(np.ones((2, 4)), "cpu"), 0
    for seed in range(20 * ROUNDS):
        rng, text = random.Random(seed), sound
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(text))
            text = text[:start] + rng.choice(pieces) + text[start + rng.randrange(3) :]
        try:
            programs = Programs.parse([text])
        except ValueError:
            continue
        n_parsed += 1
        code = parse_program(text)
        assert parse_program(format_program(code)).tobytes() == code.tobytes()
        if programs.n_features <= 4:
            assert np.isfinite(evaluator.bids(programs)).all()
    assert n_parsed > ROUNDS / 4

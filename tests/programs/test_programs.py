"""The instruction array: validation, selection and intron removal."""

import pickle

import numpy as np
import pytest

from sbbgpu import Programs
from sbbgpu.programs.encoding import CONSTANT, FEATURE, MAX_FEATURES, MAX_LENGTH, REGISTER
from sbbgpu.programs.operators import OPERATORS
from tests import reference
from tests.backends import samples
from tests.backends.samples import assert_same_bits


def test_the_encoding_that_stored_models_rely_on():
    assert " ".join(f"{code}:{name}" for name, code in Programs.opcodes.items()).startswith(
        "1:add 2:sub 3:mul 4:div 5:cos 6:log 7:exp 8:negif 9:copy 10:min 11:max 12:addmul "
        "13:vote 14:above 15:below 16:distance 17:step"
    )
    assert Programs.parse("r3 = r3 + 1.0 * x258").code.tobytes().hex() == "0c000301020100000000803f"


@pytest.mark.parametrize(
    ("instruction", "message"),
    [
        ((max(OPERATORS) + 1, 0, REGISTER, 0, 0), "the opcode"),
        ((257, 0, REGISTER, 0, 0), "the opcode"),
        ((1, 64, REGISTER, 0, 0), "registers are"),
        ((1, 0, REGISTER, 2**32 - 1, 0), "registers are"),
        ((1, 0, 3, 0, 0), "the mode"),
        ((1, 0, FEATURE, MAX_FEATURES, 0), "features are"),
        ((1, 0, CONSTANT, 0, np.nan), "finite"),
        ((12, 0, FEATURE, 0, -np.inf), "finite"),
        ((12, 0, CONSTANT, 0, 1), "a constant of its own"),
    ],
)
def test_a_malformed_instruction_is_located(instruction, message):
    code = np.zeros((3, 4), Programs.dtype)
    code[1, 2] = instruction
    with pytest.raises(ValueError, match=f"program 1, instruction 2 .*{message}"):
        Programs(code)


@pytest.mark.parametrize("code", ["r0 = x0", [[(1, 0, 1, 0, 0)]], np.zeros((2, 5))])
def test_other_types_are_refused(code):
    with pytest.raises(TypeError, match=r"dtype Programs\.dtype"):
        Programs(code)


@pytest.mark.parametrize("shape", [(), (3,), (1, 1, 1), (1, MAX_LENGTH + 1)])
def test_other_shapes_are_refused(shape):
    with pytest.raises(ValueError, match="must have shape"):
        Programs(np.zeros(shape, Programs.dtype))


def test_padding_may_hold_anything():
    code = np.array([[(0, 255, FEATURE, 2**32 - 1, np.nan), (9, 0, FEATURE, 2, 0)]], Programs.dtype)
    programs = Programs(code)
    assert programs.to_text() == programs.without_introns().to_text() == ["r0 = x2"]
    assert (programs.n_features, programs.features.tolist()) == (3, [2])
    assert programs.lengths.tolist() == [1]


def test_checked_code_cannot_change():
    code = Programs.parse("r0 = x0").code.copy()
    programs = Programs(code)
    code["source"] = 9
    for each in (programs, pickle.loads(pickle.dumps(programs))):
        assert each.to_text() == ["r0 = x0"]
        with pytest.raises(ValueError, match="WRITEABLE"):
            each.code.flags.writeable = True


@pytest.mark.parametrize("index", [2, -1, slice(None, None, -2), [3, 3, 0], np.arange(6) > 3])
def test_selection_follows_numpy(index):
    programs = samples.programs(6)
    assert programs[index].to_text() == np.atleast_1d(np.array(programs.to_text())[index]).tolist()


@pytest.mark.parametrize(
    ("text", "effective"),
    [
        ("r1 = x0; r2 = cos(r1)", ""),
        ("r0 = r0 + x0; r0 = cos(x1)", "r0 = cos(x1)"),
        ("r0 = x0; r0 = cos(r0)", "r0 = x0; r0 = cos(r0)"),
        ("r63 = x0; r2 = x1; r0 = r0 * r63; r63 = x2", "r63 = x0; r0 = r0 * r63"),
        ("r1 = x0; r0 = r0 + x1", "r0 = r0 + x1"),
    ],
)
def test_introns(text, effective):
    assert Programs.parse(text).without_introns().to_text() == [effective]


@pytest.mark.parametrize("seed", range(3))
def test_removing_introns_keeps_the_bids(seed):
    programs, X = samples.programs(100, seed), samples.points(40, seed)
    lean = programs.without_introns()
    assert lean.lengths.sum() < programs.lengths.sum() / 2
    assert lean.without_introns() == lean != programs
    assert_same_bits(reference.bids(lean, X), reference.bids(programs, X))

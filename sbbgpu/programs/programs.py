"""`Programs`: a validated, immutable batch of linear programs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from sbbgpu.programs.encoding import (
    FAULTS,
    FEATURE,
    INSTRUCTION,
    MAX_LENGTH,
    inspect,
    strip_introns,
)
from sbbgpu.programs.operators import OPCODES
from sbbgpu.programs.own import own_opcodes, pack_code, unpack_code
from sbbgpu.programs.tape import Tape
from sbbgpu.programs.text import format_program, parse_program

_OPAQUE = np.dtype(f"V{INSTRUCTION.itemsize}")  # NumPy copies these faster than records


def pad_rows(rows: Sequence[np.ndarray]) -> np.ndarray:
    code = np.zeros((len(rows), max(map(len, rows), default=0)), INSTRUCTION)
    for target, row in zip(code.view(_OPAQUE), rows, strict=True):
        target[: len(row)] = row.view(_OPAQUE)
    return code


class Programs:
    """Linear programs, one per row of a fixed-width instruction array.

    Parameters
    ----------
    code : array of shape (programs, width) and dtype `Programs.dtype`
        Opcode 0 is padding, and may stand anywhere. The array is copied.

    Attributes
    ----------
    code : the read-only instruction array.
    n_features : one more than the highest feature that any instruction names.

    Raises
    ------
    TypeError, ValueError
        If the array has another dtype or shape, or an instruction is malformed.
    """

    dtype = INSTRUCTION
    opcodes = OPCODES

    def __init__(self, code: np.ndarray) -> None:
        if not isinstance(code, np.ndarray) or code.dtype != INSTRUCTION:
            raise TypeError(
                "code must be a NumPy array of dtype Programs.dtype; for text, use Programs.parse"
            )
        if code.ndim != 2 or code.shape[1] > MAX_LENGTH:
            raise ValueError(
                f"code must have shape (programs, width up to {MAX_LENGTH:,}), not {code.shape}"
            )
        instructions = np.frombuffer(code.view(_OPAQUE).tobytes(), INSTRUCTION)
        position, faults, n_features = inspect(instructions)
        if faults:
            row, column = divmod(position, code.shape[1])
            reason = next(text for bit, text in enumerate(FAULTS) if faults >> bit & 1)
            raise ValueError(f"program {row}, instruction {column} {code[row, column]}: {reason}")
        self.code: np.ndarray = instructions.reshape(code.shape)
        self.n_features: int = n_features
        self.tapes: dict[str, Tape] = {}  # by device: the lowered form that `bids` last used

    @classmethod
    def parse(cls, texts: str | Iterable[str]) -> Programs:
        """Read one program from each string. Raises ValueError, naming a faulty instruction."""
        rows = []
        for index, text in enumerate([texts] if isinstance(texts, str) else texts):
            if not isinstance(text, str):
                raise TypeError(f"program {index} must be a string, not {type(text).__name__}")
            try:
                rows.append(parse_program(text))
            except ValueError as error:
                raise ValueError(f"program {index}, {error}") from None
        return cls.from_rows(rows)

    @classmethod
    def from_rows(cls, rows: Sequence[np.ndarray]) -> Programs:
        """Gather instruction rows of any lengths, padding the shorter ones."""
        return cls(pad_rows(rows))

    def to_text(self, feature_names: Sequence[str] | None = None) -> list[str]:
        """One string per program. Without `feature_names`, `parse` reads it back exactly."""
        return [format_program(row, feature_names) for row in self.code]

    def without_introns(self) -> Programs:
        """The same programs, less the instructions that cannot reach r0."""
        effective = np.zeros(self.code.shape, INSTRUCTION)
        longest = strip_introns(self.code, effective, np.empty(self.code.shape[1], np.int32))
        return Programs(effective[:, :longest])

    def compact(self, used: np.ndarray) -> Programs:
        """The same programs, for a table of only the ascending features `used`."""
        code = self.code.copy()
        reads = code["mode"] == FEATURE
        code["source"][reads] = used.searchsorted(code["source"][reads])
        return Programs(code)

    @property
    def lengths(self) -> np.ndarray:
        """The number of instructions in each program, introns included."""
        return np.count_nonzero(self.code["op"], axis=1)

    @property
    def features(self) -> np.ndarray:
        """The features that the programs name, in ascending order."""
        named = (self.code["op"] != 0) & (self.code["mode"] == FEATURE)
        return np.unique(self.code["source"][named]).astype(np.intp)

    def __len__(self) -> int:
        return len(self.code)

    def __getitem__(self, index: Any) -> Programs:
        """Select programs as NumPy selects rows. One index gives a batch of one."""
        return Programs(np.atleast_2d(self.code[index]))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Programs) or self.to_text() != other.to_text():
            return False
        return own_opcodes(self.code) == own_opcodes(other.code)  # a name can be defined anew

    def __reduce__(self) -> tuple:
        return _unpickle, (pack_code(self.code),)

    def __str__(self) -> str:
        return "\n".join(self.to_text())

    def __repr__(self) -> str:
        return f"<Programs: {len(self)} of width {self.code.shape[1]}>"


def _unpickle(arrays: dict[str, np.ndarray]) -> Programs:
    return Programs(unpack_code(arrays))

"""`Stack`: levels of bidders, whose winning bids add up to one score per output."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sbbgpu.programs.encoding import CONSTANT, INSTRUCTION, MAX_REGISTERS, REGISTER
from sbbgpu.programs.operators import OPCODES
from sbbgpu.programs.programs import Programs, pad_rows
from sbbgpu.programs.teams import Teams
from sbbgpu.programs.trees import Trees

_BEST, _SCORE = MAX_REGISTERS - 2, MAX_REGISTERS - 1  # members leave these registers alone

Members = tuple[np.ndarray, ...]  # programs without introns or padding


class Voter(NamedTuple):
    """The members of one level that bid for one output. They add `scale * clip(highest bid)`."""

    output: int
    members: Members
    scale: float
    gain: float = 0.0  # the training loss that it removed, in nats

    @property
    def size(self) -> int:
        return sum(len(member) + 1 for member in self.members)


def chain(voters: Sequence[Voter], offset: float) -> np.ndarray:
    """One program whose bid is `offset` plus all the voters' votes."""
    program: list[tuple] = [(OPCODES["copy"], _SCORE, CONSTANT, 0, offset)]
    for voter in voters:
        for seat, member in enumerate(voter.members):
            instructions = member.tolist()
            named = {0, *(i[1] for i in instructions)}
            named.update(i[3] for i in instructions if i[2] == REGISTER)
            if max(named) >= _BEST:
                raise ValueError(f"a stack's members may use only r0 to r{_BEST - 1}")
            program += [(OPCODES["copy"], register, CONSTANT, 0, 0.0) for register in sorted(named)]
            program += [
                *instructions,
                (OPCODES["max" if seat else "copy"], _BEST, REGISTER, 0, 0.0),
            ]
        if voter.members:
            program.append((OPCODES["vote"], _SCORE, REGISTER, _BEST, voter.scale))
    program.append((OPCODES["copy"], 0, REGISTER, _SCORE, 0.0))
    return np.array(program, INSTRUCTION)


@dataclass(frozen=True, eq=False)
class Stack:
    """Voters in flat form, and then trees. An output's n-th of all those belongs to level n.

    A score is the bid of its program in `scorers`, to which each of its trees in turn adds an
    action, in float32.
    """

    programs: Programs
    teams: Teams  # each voter's members
    outputs: np.ndarray  # per voter
    scales: np.ndarray  # per voter
    gains: np.ndarray  # per voter
    offsets: np.ndarray  # per output
    trees: Trees = field(default_factory=Trees)

    @classmethod
    def of(
        cls, voters: Sequence[Voter], offsets: Sequence[float], trees: Trees | None = None
    ) -> Stack:
        members = [member for voter in voters for member in voter.members]
        distinct = {member.tobytes(): member for member in members}
        index = {key: position for position, key in enumerate(distinct)}
        return cls(
            Programs.from_rows(list(distinct.values())),
            Teams(
                np.array([index[member.tobytes()] for member in members], np.int32),
                np.array([len(voter.members) for voter in voters], np.int32),
            ),
            np.array([voter.output for voter in voters], np.int32),
            np.array([voter.scale for voter in voters], np.float32),
            np.array([voter.gain for voter in voters], np.float32),
            np.array(offsets, np.float32),
            trees or Trees(),
        )

    def __iter__(self) -> Iterator[Voter]:
        rows = [row[row["op"] != 0] for row in self.programs.code]
        fields = (self.outputs.tolist(), self.scales.tolist(), self.gains.tolist())
        for team, output, scale, gain in zip(self.teams, *fields, strict=True):
            yield Voter(output, tuple(rows[member] for member in team), scale, gain)

    @cached_property
    def n_instructions(self) -> int:
        """Without the tables that its features read; see `Model.n_instructions`."""
        n_voting = int(self.programs.lengths.sum()) + len(self.teams.members)
        return n_voting + self.trees.n_instructions

    @cached_property
    def features(self) -> np.ndarray:
        """Those that any program reads, in ascending order."""
        return np.union1d(self.programs.features, self.trees.programs.features)

    def compact(self, used: np.ndarray) -> Stack:
        """The same stack, for a table of only the `used` features."""
        trees = replace(self.trees, programs=self.trees.programs.compact(used))
        return replace(self, programs=self.programs.compact(used), trees=trees)

    @property
    def levels(self) -> np.ndarray:
        """Each voter's level, from 0."""
        counters = [itertools.count() for _ in self.offsets]
        return np.array([next(counters[output]) for output in self.outputs], np.int64)

    @property
    def n_levels(self) -> int:
        return int(np.bincount(np.append(self.outputs, self.trees.outputs)).max(initial=0))

    @cached_property
    def scorers(self) -> np.ndarray:
        """Code of any length with a program per output, which bids its score without the trees."""
        groups: list[list[Voter]] = [[] for _ in self.offsets]
        for voter in self:
            groups[voter.output].append(voter)
        return pad_rows(list(map(chain, groups, self.offsets.tolist())))

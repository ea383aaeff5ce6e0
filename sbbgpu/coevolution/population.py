"""The symbiont and host populations, as arrays of slots that are emptied and refilled."""

from typing import NamedTuple

import numpy as np

from sbbgpu.programs.encoding import INSTRUCTION
from sbbgpu.settings import ThesisSettings


class Symbionts(NamedTuple):
    """Bidders. One lives for as long as a host refers to it."""

    code: np.ndarray  # with introns, which variation keeps
    lengths: np.ndarray
    effective: np.ndarray  # without introns, and padded
    effective_lengths: np.ndarray
    actions: np.ndarray
    references: np.ndarray

    @classmethod
    def empty(cls, settings: ThesisSettings) -> "Symbionts":
        capacity = settings.n_teams * settings.max_team_size
        shape = (capacity, settings.max_program_length)
        code, effective = np.zeros((2, *shape), INSTRUCTION)
        lengths, effective_lengths, actions, references = np.zeros((4, capacity), np.int64)
        return cls(code, lengths, effective, effective_lengths, actions, references)


class Hosts(NamedTuple):
    """Teams. Host `h` has the symbionts `members[h, :sizes[h]]`; an empty slot has size 0."""

    members: np.ndarray
    sizes: np.ndarray
    has_won: np.ndarray  # beside `members`: whether it ever won an auction in this host

    @classmethod
    def empty(cls, settings: ThesisSettings) -> "Hosts":
        shape = (settings.n_teams, settings.max_team_size)
        return cls(np.zeros(shape, np.int64), np.zeros(shape[0], np.int64), np.zeros(shape, bool))

    @property
    def seated(self) -> np.ndarray:
        """Which entries of `members` are in use."""
        return np.arange(self.members.shape[1]) < self.sizes[:, None]

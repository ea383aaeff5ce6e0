"""Changing a stack one member at a time: which seats to search, and which results to keep."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from sbbgpu.boosting.residuals import Residuals
from sbbgpu.boosting.search import RIDGE, Seat, features_of
from sbbgpu.programs.stack import Members, Voter
from sbbgpu.programs.text import parse_program
from sbbgpu.settings import AutoSettings
from sbbgpu.variation.random import uniforms

_NEGATE = parse_program("r0 = r0 * -1")
_NOBODY = Voter(0, (), 0.0)


def _reads(voter: Voter) -> list[int]:
    return [feature for member in voter.members for feature in features_of(member).tolist()]


def _key(voter: Voter) -> tuple[int | bytes, ...]:
    return (voter.output, *(member.tobytes() for member in voter.members))


class Growth:
    """A stack in the making, and its residuals."""

    def __init__(
        self,
        residuals: Residuals,
        max_size: int,
        max_levels: int,
        settings: AutoSettings,
        table_sizes: np.ndarray,
        voters: Sequence[Voter],
        offsets: Sequence[float],
    ) -> None:
        """`table_sizes` is what reading each feature adds to the size, the first time."""
        self.residuals, self.table_sizes = residuals, table_sizes
        self.max_size, self.max_levels = max_size, max_levels
        self.max_team_size, self.max_length = settings.max_team_size, settings.max_program_length
        # A one-level classifier is one plain auction, so where members compete, high bids must win.
        self._is_plain = max_levels == 1 and residuals.loss.n_outputs > 1
        self.voters, self.offsets = list(voters), list(offsets)
        residuals.reset(self.voters, self.offsets)
        self.usage = np.zeros(len(residuals.features))
        self.size, self._levels = 0, np.zeros(len(self.offsets), np.int64)  # the latter per output
        self._rated = set(np.flatnonzero(table_sizes).tolist())
        self._by_key: dict[tuple[int | bytes, ...], Voter] = {}
        for voter in self.voters:
            self._count(voter, 1)

    @property
    def room(self) -> int:
        return self.max_size - self.size

    @property
    def n_levels(self) -> int:
        return int(self._levels.max())

    def new_seat(self, output: int, price: float) -> Seat | None:
        """The first seat of the output's voter on its next level, if there is room."""
        room = self.room - 1
        if room < 1 or self._levels[output] >= self.max_levels:
            return None
        return Seat(output, min(self.max_length, room), price, any_sign=True)

    def random_seat(self, rng: np.ndarray, output: int, price: float) -> Seat | None:
        """A seat on a new level, a new seat on an old level, or the seat of a member to improve."""
        kind, which_voter, which_member = uniforms(rng, 3)
        own = [voter for voter in self.voters if voter.output == output]
        if (not own or kind < 0.3) and ((seat := self.new_seat(output, price)) or not own):
            return seat
        old, room = own[int(which_voter * len(own))], self.room
        rivals, incumbent = list(old.members), None
        if kind < 0.45 and room > 2 and len(rivals) < self.max_team_size:
            room -= 1
            if self._is_plain and old.scale < 0:
                rivals, room = [np.append(rivals[0], _NEGATE)], room - 1
        else:
            incumbent = rivals.pop(int(which_member * len(rivals)))
            room += len(incumbent)
        max_length = max(min(self.max_length, room), 1 if incumbent is None else len(incumbent), 1)
        any_sign = not (self._is_plain and rivals)
        return Seat(output, max_length, price, any_sign, old, tuple(rivals), incumbent)

    def add(self, seat: Seat, members: Members, rate: float) -> None:
        """Add a voter with a share `rate` of its Newton step, if its gain pays its price.

        If the output already has a voter with these members, that one grows instead.
        """
        voter = Voter(seat.output, members, 1.0)
        twin = self._by_key.get(_key(voter))
        if not self._allows(voter, twin):
            return
        scale, offset, gain = self.residuals.fit(voter, None, RIDGE)
        if twin or gain > seat.price * self._growth(voter, None):
            scale, offset = float(np.float32(scale * rate)), offset * rate
            self.residuals.apply(scale, offset)
            if twin:
                scale, gain = float(np.float32(scale + twin.scale)), gain + twin.gain
            self._record(voter._replace(scale=scale, gain=gain), twin, offset)

    def revise(self, seat: Seat, recruits: Members) -> None:
        """Seat the recruits, or else empty the seat, if that lowers the loss plus the price."""
        if seat.old and not any(voter is seat.old for voter in self.voters):
            return
        options = [seat.rivals + recruits, *([seat.rivals] if seat.incumbent is not None else [])]
        for members in options:
            voter = Voter(seat.output, members, 1.0)
            if not self._allows(voter, seat.old):
                continue
            scale, offset, gain = self.residuals.fit(voter, seat.old, RIDGE)
            if scale < 0 and len(members) > 1 and self._is_plain:
                continue
            growth = self._growth(voter, seat.old)
            if self.residuals.apply_if_better(scale, offset, seat.price * growth):
                self._record(voter._replace(scale=scale, gain=gain), seat.old, offset)
                return

    def _growth(self, voter: Voter, old: Voter | None) -> int:
        """What `voter` adds to the size in the place of `old`, with the tables that it reads."""
        growth = voter.size - (old.size if old else 0)
        if self._rated:
            new, gone = Counter(_reads(voter)), Counter(_reads(old) if old else [])
            for i in self._rated & {*new, *gone}:
                is_read = int(self.usage[i] + new[i] - gone[i] > 0)
                growth += int(self.table_sizes[i]) * (is_read - int(self.usage[i] > 0))
        return growth

    def _allows(self, voter: Voter, old: Voter | None) -> bool:
        """Seats are searched side by side, so another may have taken the room meanwhile."""
        if old is None and self._levels[voter.output] >= self.max_levels:
            return False
        return self._growth(voter, old) <= self.room

    def _record(self, voter: Voter, old: Voter | None, offset: float) -> None:
        self.offsets[voter.output] += offset
        if old:
            self.voters = [voter for voter in self.voters if voter is not old]
            self._count(old, -1)
        if voter.members:
            self.voters.append(voter)
            self._count(voter, 1)

    def _count(self, voter: Voter, sign: int) -> None:
        self.size += self._growth(*((voter, None) if sign > 0 else (_NOBODY, voter)))
        self._levels[voter.output] += sign
        if sign > 0:
            self._by_key[_key(voter)] = voter
        else:
            self._by_key.pop(_key(voter), None)
        for feature in _reads(voter):
            self.usage[feature] += sign

"""Changing a stack one member at a time: which seats to search, and which results to keep."""

import numpy as np

from sbbgpu.boosting.residuals import Residuals
from sbbgpu.boosting.search import RIDGE, Seat, features_of
from sbbgpu.programs.stack import Members, Stack, Voter
from sbbgpu.programs.text import parse_program
from sbbgpu.variation.random import uniforms

_MAX_OUTPUT_SIZE = 16_000  # instructions for one output, which must chain into one program
_NEGATE = parse_program("r0 = r0 * -1")


def _key(voter: Voter) -> tuple[int | bytes, ...]:
    return (voter.output, *(member.tobytes() for member in voter.members))


class Growth:
    """A stack in the making, and its residuals."""

    def __init__(
        self,
        residuals: Residuals,
        max_size: int,
        max_levels: int,
        max_team_size: int,
        max_length: int,
        start: Stack | None,
    ) -> None:
        self.residuals = residuals
        self.max_size, self.max_levels = max_size, max_levels
        self.max_team_size, self.max_length = max_team_size, max_length
        # A one-level classifier is one plain auction, so where members compete, high bids must win.
        self._is_plain = max_levels == 1 and residuals.loss.n_outputs > 1
        self.voters = list(start) if start else []
        self.offsets = start.offsets.tolist() if start else list(residuals.offsets)
        residuals.reset(self.voters, self.offsets)
        self.usage = np.zeros(len(residuals.features))
        self._sizes, self._levels = np.zeros((2, len(self.offsets)), np.int64)  # per output
        self._by_key: dict[tuple[int | bytes, ...], Voter] = {}
        for voter in self.voters:
            self._count(voter, 1)

    @property
    def size(self) -> int:
        return int(self._sizes.sum())

    @property
    def n_levels(self) -> int:
        return int(self._levels.max())

    def new_seat(self, output: int, price: float) -> Seat | None:
        """The first seat of the output's voter on its next level, if there is room."""
        room = self._room(output) - 1
        if room < 1 or self._levels[output] >= self.max_levels:
            return None
        return Seat(output, min(self.max_length, room), price, any_sign=True)

    def random_seat(self, rng: np.ndarray, output: int, price: float) -> Seat | None:
        """A seat on a new level, a new seat on an old level, or the seat of a member to improve."""
        kind, which_voter, which_member = uniforms(rng, 3)
        own = [voter for voter in self.voters if voter.output == output]
        if (not own or kind < 0.3) and ((seat := self.new_seat(output, price)) or not own):
            return seat
        old, room = own[int(which_voter * len(own))], self._room(output)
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
        if twin or gain > seat.price * voter.size:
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
            growth = voter.size - (seat.old.size if seat.old else 0)
            if self.residuals.apply_if_better(scale, offset, seat.price * growth):
                self._record(voter._replace(scale=scale, gain=gain), seat.old, offset)
                return

    def _room(self, output: int) -> int:
        return int(min(self.max_size - self.size, _MAX_OUTPUT_SIZE - self._sizes[output]))

    def _allows(self, voter: Voter, old: Voter | None) -> bool:
        """Seats are searched side by side, so another may have taken the room meanwhile."""
        if old is None and self._levels[voter.output] >= self.max_levels:
            return False
        return voter.size - (old.size if old else 0) <= self._room(voter.output)

    def _record(self, voter: Voter, old: Voter | None, offset: float) -> None:
        self.offsets[voter.output] += offset
        if old:
            self.voters = [voter for voter in self.voters if voter is not old]
            self._count(old, -1)
        if voter.members:
            self.voters.append(voter)
            self._count(voter, 1)

    def _count(self, voter: Voter, sign: int) -> None:
        self._sizes[voter.output] += sign * voter.size
        self._levels[voter.output] += sign
        if sign > 0:
            self._by_key[_key(voter)] = voter
        else:
            self._by_key.pop(_key(voter), None)
        for member in voter.members:
            np.add.at(self.usage, features_of(member), sign)

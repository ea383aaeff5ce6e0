"""Changing a stack one member at a time: which seats to search, and which results to keep."""

import numpy as np

from sbbgpu.evolution.random import uniforms
from sbbgpu.evolution.search import RIDGE, Seat, features_of
from sbbgpu.programs.stack import Voter
from sbbgpu.tasks.residuals import Residuals

_MAX_OUTPUT_SIZE = 16_000  # instructions for one output, which must chain into one program


class Growth:
    """A stack in the making, and its residuals."""

    def __init__(
        self,
        residuals: Residuals,
        max_size: int,
        max_levels: int,
        max_team_size: int,
        max_length: int,
        start: tuple[list[Voter], list[float]] | None = None,
    ) -> None:
        self.residuals = residuals
        self.max_size, self.max_levels = max_size, max_levels
        self.max_team_size, self.max_length = max_team_size, max_length
        voters, offsets = start or ([], residuals.offsets)
        self.voters, self.offsets = list(voters), list(offsets)
        residuals.reset(self.voters, self.offsets)
        self.usage = np.zeros(len(residuals.features))
        self._sizes, self._levels = np.zeros((2, len(offsets)), np.int64)  # per output
        for voter in voters:
            self._count(voter, 1)

    @property
    def size(self) -> int:
        return int(self._sizes.sum())

    @property
    def n_levels(self) -> int:
        return int(self._levels.max())

    def new_seat(self, output: int, price: float, thrift: float) -> Seat | None:
        """The first seat of a team for the output's next level, if there is room."""
        room = self._room(output) - 1
        if room < 1 or self._levels[output] >= self.max_levels:
            return None
        return Seat(output, None, (), None, min(self.max_length, room), price, thrift)

    def random_seat(self, rng: np.ndarray, output: int, price: float) -> Seat | None:
        """A seat in a new team, a new seat in an old team, or a seat whose member may be bettered."""
        kind, which_team, which_member = uniforms(rng, 3)
        own = [voter for voter in self.voters if voter.output == output]
        if (not own or kind < 0.3) and ((seat := self.new_seat(output, price, 0.0)) or not own):
            return seat
        team, room = own[int(which_team * len(own))], self._room(output)
        if kind < 0.45 and room > 1 and len(team.members) < self.max_team_size:
            return Seat(
                output, team, team.members, None, min(self.max_length, room - 1), price, 0.0
            )
        rivals = list(team.members)
        member = rivals.pop(int(which_member * len(rivals)))
        max_length = max(len(member), min(self.max_length, len(member) + room), 1)
        return Seat(output, team, tuple(rivals), member, max_length, price, 0.0)

    def add(self, seat: Seat, program: np.ndarray, rate: float) -> None:
        """Add a team with a share `rate` of its Newton step, if its gain pays its price."""
        team = Voter(seat.output, (program,), 1.0)
        if self._allows(team, None):
            fit = self.residuals.fit(team, None, RIDGE)
            if fit.gain > seat.price * team.size:
                scale, offset = float(np.float32(fit.scale * rate)), fit.offset * rate
                self.residuals.apply(scale, offset)
                self._record(team._replace(scale=scale, gain=fit.gain), None, offset)

    def revise(self, seat: Seat, program: np.ndarray) -> None:
        """Seat the program, or else empty the seat, if that lowers the loss plus the price."""
        if seat.old and not any(voter is seat.old for voter in self.voters):
            return
        loss = self.residuals.training_loss()
        options = [(*seat.rivals, program), *([seat.rivals] if seat.incumbent is not None else [])]
        for members in options:
            team = Voter(seat.output, members, 1.0)
            if not self._allows(team, seat.old):
                continue
            scale, offset, gain = self.residuals.fit(team, seat.old, RIDGE)
            if len(members) > 1 and scale < 0 and not self.residuals.loss.is_signed:
                continue
            self.residuals.apply(scale, offset)
            growth = team.size - (seat.old.size if seat.old else 0)
            if self.residuals.training_loss() + seat.price * growth < loss:
                self._record(team._replace(scale=scale, gain=gain), seat.old, offset)
                return
            self.residuals.undo()

    def _room(self, output: int) -> int:
        return int(min(self.max_size - self.size, _MAX_OUTPUT_SIZE - self._sizes[output]))

    def _allows(self, team: Voter, old: Voter | None) -> bool:
        """Seats are searched side by side, so another may have taken the room meanwhile."""
        if old is None and self._levels[team.output] >= self.max_levels:
            return False
        return team.size - (old.size if old else 0) <= self._room(team.output)

    def _record(self, team: Voter, old: Voter | None, offset: float) -> None:
        self.offsets[team.output] += offset
        if old:
            self.voters = [voter for voter in self.voters if voter is not old]
            self._count(old, -1)
        if team.members:
            self.voters.append(team)
            self._count(team, 1)

    def _count(self, voter: Voter, sign: int) -> None:
        self._sizes[voter.output] += sign * voter.size
        self._levels[voter.output] += sign
        for member in voter.members:
            np.add.at(self.usage, features_of(member), sign)

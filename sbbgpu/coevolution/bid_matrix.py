"""`BidMatrix`: the symbionts' bids and the hosts' auctions on some rows of a table."""

import numpy as np

from sbbgpu.backends.backend import Backend
from sbbgpu.backends.cpu import zero_table
from sbbgpu.backends.cpu_direct import REGISTER_ROWS, run_auction, run_program
from sbbgpu.coevolution.population import Symbionts
from sbbgpu.jit import entry, helper, inline, jit, pick
from sbbgpu.programs.encoding import FEATURE
from sbbgpu.programs.llvm import clean_scalar
from sbbgpu.programs.lowering import Jobs

_DIRECT_POINTS = 256  # up to here, lowering costs more than it saves
_FEW_FEATURES = 64  # of more, only those that some program reads are fetched


class BidMatrix:
    """A CPU `table` on `n_points` rows of `X`: bids by symbiont, and then payoffs by action.

    A payoff is what a host gets for taking the action. The caller fills in `payoffs`.
    """

    def __init__(
        self, X: np.ndarray, backend: Backend, n_points: int, n_slots: int, n_actions: int
    ) -> None:
        self.X, self.backend, self.n_points = X, backend, n_points
        self.table = zero_table(n_slots + n_actions, n_points)
        self.payoffs = self.table[n_slots:]
        self._scratch: tuple[np.ndarray, ...] = ()
        if backend.name == "cpu" and n_points <= _DIRECT_POINTS:
            features, registers = (zero_table(n, n_points) for n in (X.shape[1], REGISTER_ROWS))
            self._scratch = features, np.empty(X.shape[1], bool), registers

    def bid(self, symbionts: Symbionts, bidders: np.ndarray, rows: np.ndarray) -> None:
        code, lengths = symbionts.effective, symbionts.effective_lengths
        if self._scratch:
            _bid_directly(self.table, code, lengths, bidders, self.X, rows, *self._scratch)
            return
        bids = np.empty((len(bidders), len(rows)), np.float32)
        tape = self.backend.lower(Jobs(code, bidders.astype(np.int32)))
        self.backend.store(tape, self.backend.place(self.X[rows]), bids)
        self.table[bidders, : len(rows)] = bids


@inline
def _place(features: np.ndarray, X: np.ndarray, rows: np.ndarray, column: int) -> None:
    for i in range(len(rows)):
        features[np.uint64(column), i] = clean_scalar(X[np.uint64(rows[i]), np.uint64(column)])


@entry
def _bid_directly(
    bids: np.ndarray,
    code: np.ndarray,
    lengths: np.ndarray,
    bidders: np.ndarray,
    X: np.ndarray,
    rows: np.ndarray,
    features: np.ndarray,
    is_placed: np.ndarray,
    registers: np.ndarray,
) -> None:
    """Fill `bids[bidders]` from the `rows` of `X`, without lowering. The rest is scratch."""
    is_wide = X.shape[1] > _FEW_FEATURES
    for column in range(X.shape[1]):
        is_placed[column] = not is_wide
        if not is_wide:
            _place(features, X, rows, column)
    for i in range(len(bidders)):
        bidder = np.uint64(bidders[i])
        program = code[bidder, : lengths[bidder]]
        for k in range(len(program) if is_wide else 0):
            feature = pick(program[k]["mode"] == FEATURE, program[k]["source"], 0)
            if not is_placed[feature]:
                is_placed[feature] = True
                _place(features, X, rows, feature)
        run_program(program, features, registers)
        for j in range(bids.shape[1]):
            bids[bidder, j] = registers[0, j]


@helper
def _spread(source: np.ndarray, target: np.ndarray, points: np.ndarray) -> None:
    for i in range(len(points)):
        target[np.uint64(points[i])] = source[i]


@jit
def hold_auctions(
    members: np.ndarray,
    sizes: np.ndarray,
    has_won: np.ndarray,
    actions: np.ndarray,
    children: np.ndarray,
    older: np.ndarray,
    new: np.ndarray,
    news: np.ndarray,
    table: np.ndarray,
    picks: np.ndarray,
) -> None:
    """Mark the winners, and update `picks`: per host and point, the winning action's payoff.

    `news` is the table of just the `new` points, with the payoffs and the bids of the `older`
    symbionts, which `table` takes over. The hosts that are not `children` play only there: their
    other picks stand, since pruning takes members that never won.
    """
    n_slots, n_points = len(actions), picks.shape[1]
    for i in range(len(older)):
        _spread(news[older[i]], table[older[i]], new)
    for row in range(n_slots, len(table)):
        _spread(news[row], table[row], new)
    is_child = np.zeros(len(sizes), np.bool_)
    for i in range(len(children)):
        is_child[children[i]] = True
    won, seats = np.empty(table.shape[1], np.float32), np.empty(table.shape[1], np.uint32)
    payoffs = np.empty(members.shape[1], np.int64)
    for host in range(len(sizes)):
        team = members[host, : sizes[host]]
        for seat in range(len(team)):
            payoffs[seat] = n_slots + actions[np.uint64(team[seat])]
        if is_child[host]:
            run_auction(table, team, payoffs, won, seats)
            for point in range(n_points):
                picks[host, point] = won[point]
        elif len(new):
            run_auction(news, team, payoffs, won, seats)
            _spread(won, picks[host], new)
        for point in range(n_points if is_child[host] else len(new)):
            has_won[host, seats[point]] = True

from typing import NamedTuple
from sbbgpu.programs.stack import Voter
class Candidate(NamedTuple):
    size: int
    loss: float
    score: float
    voters: tuple[Voter, ...]
    offsets: tuple[float, ...]
    kind: str

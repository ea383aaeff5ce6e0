"""`Journal`: what a fit's searches found. A fit that replays it goes through the same states.

Searching is most of a fit's work, and everything else follows from its results. So the journal is
both the checkpoint and the way back after a device is lost.
"""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from sbbgpu.programs.encoding import INSTRUCTION
from sbbgpu.programs.programs import Programs
from sbbgpu.programs.stack import Members
from sbbgpu.programs.teams import as_indices


class Finding(NamedTuple):
    members: Members
    work: float


class Journal:
    def __init__(self, is_deep_first: bool = False) -> None:
        self.is_deep_first = is_deep_first  # the order of the stages, which a replay must keep
        self.rounds: list[list[Finding]] = []
        self.timeouts: set[tuple[int, int]] = set()  # the stages and rounds that the clock ended

    def snapshot(self) -> tuple[Any, dict[str, np.ndarray]]:
        findings = [finding for findings in self.rounds for finding in findings]
        members = [member for finding in findings for member in finding.members]
        return {"timeouts": sorted(self.timeouts), "is_deep_first": self.is_deep_first}, {
            "code": np.frombuffer(b"".join(member.tobytes() for member in members), INSTRUCTION),
            "lengths": np.array(list(map(len, members)), np.int32),
            "members": np.array([len(finding.members) for finding in findings], np.int32),
            "work": np.array([finding.work for finding in findings], np.float64),
            "searches": np.array(list(map(len, self.rounds)), np.int32),
        }

    def restore(self, document: Any, arrays: Mapping[str, np.ndarray], n_features: int) -> None:
        """The inverse of `snapshot`. Raises ValueError for a faulty one."""
        try:
            code, work = arrays["code"].copy(), arrays["work"].astype(np.float64)
            if Programs(code[:, None]).n_features > n_features or not code["op"].all():
                raise ValueError("a program is malformed")
            if work.ndim != 1 or not (np.isfinite(work) & (work >= 0)).all():
                raise ValueError("a search's work is impossible")
            teams = _split(_split(code, arrays["lengths"]), arrays["members"])
            findings = [Finding(tuple(t), w) for t, w in zip(teams, work.tolist(), strict=True)]
            self.rounds = _split(findings, arrays["searches"])
            self.timeouts = {(int(stage), int(done)) for stage, done in document["timeouts"]}
            self.is_deep_first = "is_deep_first" in document and bool(document["is_deep_first"])
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            raise ValueError(f"the checkpoint is damaged: {error}") from None


def _split(items: Any, sizes: np.ndarray) -> list[Any]:
    ends = [0, *itertools.accumulate(as_indices(sizes, "sizes", 0, len(items) + 1).tolist())]
    if ends[-1] != len(items):
        raise ValueError("its parts do not add up")
    return [items[start:stop] for start, stop in itertools.pairwise(ends)]

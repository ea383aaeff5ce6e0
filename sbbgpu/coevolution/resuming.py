"""A run of the published loop under a checkpoint, for classifiers and policies alike."""

import threading
from typing import Any

from sbbgpu.clock import clock
from sbbgpu.coevolution.loop import Run
from sbbgpu.models.checkpoint import Checkpoint, State
from sbbgpu.progress import Observer


def evolve_safely(
    run: Run,
    checkpoint: Checkpoint,
    history: list[dict[str, Any]],
    deadline: float,
    observe: Observer,
    interrupt: threading.Event,
) -> None:
    """`run.evolve`, going on from the checkpoint's state if it has one.

    `observe` adds its records to `history`, which the checkpoint keeps and restores too.
    """
    has_ended = False
    if checkpoint.state:
        document, arrays = checkpoint.state
        try:
            history[:], has_ended = document["history"], document["has_ended"]
            run.restore(arrays)
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            raise ValueError(
                f"cannot use the checkpoint {checkpoint.path}: it is damaged ({error})"
            ) from None

    def snapshot() -> State:
        return {"history": history, "has_ended": has_ended}, run.state()

    def observe_and_save(record: dict[str, Any]) -> bool:
        if observe(record) or interrupt.is_set():
            return True
        checkpoint.offer(snapshot)
        return False

    if not has_ended:
        run.evolve(deadline, observe_and_save)
        is_out_of_time = clock() > deadline and not run.is_finished  # more time lets it go on
        has_ended = not (interrupt.is_set() or is_out_of_time)
        checkpoint.save(snapshot, is_finished=not interrupt.is_set())

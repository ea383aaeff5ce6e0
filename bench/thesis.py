"""The thesis preset's speed and accuracy: `python -m bench.thesis DATA_FOLDER [SETS]`."""

import time
from pathlib import Path

import click
import numpy as np
from sklearn.metrics import balanced_accuracy_score

from bench.datasets import CLASSIFICATION, load_split
from sbbgpu import SBBClassifier


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("sets", nargs=-1, type=click.Choice(CLASSIFICATION))
@click.option("--seeds", default=15, show_default=True)
def main(folder: Path, sets: tuple[str, ...], seeds: int) -> None:
    """Time whole one-core fits of 1,000 generations, and score them on the test rows."""
    print("| Set | Median seconds | Median balanced accuracy | Quartiles | Median instructions |")
    print("|---|---|---|---|---|")
    for name in sets or ("thyroid", "shuttle"):
        X, X_test, y, y_test = load_split(folder, name)
        SBBClassifier(preset="thesis", n_generations=2).fit(X, y)  # loads the compiled code
        runs = []
        for seed in range(seeds):
            model = SBBClassifier(preset="thesis", device="cpu", n_jobs=1, random_state=seed)
            start = time.perf_counter()
            model.fit(X, y)
            seconds = time.perf_counter() - start
            score = balanced_accuracy_score(y_test, model.predict(X_test))
            runs.append((seconds, score, model.n_instructions_))
        (_, low, _), (seconds, score, size), (_, high, _) = np.percentile(
            runs, [25, 50, 75], axis=0
        )
        print(f"| {name} | {seconds:.3f} | {score:.3f} | {low:.3f} to {high:.3f} | {size:.0f} |")


if __name__ == "__main__":
    main()

"""The data and the SBB runs of the two classification studies."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold, train_test_split

from bench.datasets import load_split
from bench.studies.common import Row
from sbbgpu import SBBClassifier


class Split(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray

    def rate(self, predictions: np.ndarray) -> Row:
        return {
            "accuracy": accuracy_score(self.y_test, predictions),
            "balanced accuracy": balanced_accuracy_score(self.y_test, predictions),
        }


@functools.lru_cache(1)
def _load(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray, int]:
    """All rows, with categories as codes, and how many of them are for training."""
    X, X_test, y, y_test = load_split(folder, name)
    frame = pd.concat([X, X_test])
    for column in frame.select_dtypes(exclude="number"):
        frame[column] = pd.factorize(frame[column], sort=True)[0]
    labels = pd.factorize(np.concatenate([y, y_test]), sort=True)[0]
    return frame.fillna(-1).to_numpy(np.float32), labels, len(X)


def split(folder: Path, name: str, seed: int, max_rows: int | None = None) -> Split:
    """A set's own split, or else one of ten folds. Each side is sampled down to `max_rows`."""
    X, y, n_train = _load(folder, name)
    sides = np.split(np.arange(len(X)), [n_train])
    if not (folder / name / "train.csv.gz").exists():
        folds = StratifiedKFold(10, shuffle=True, random_state=seed // 10).split(X, y)
        sides = list(folds)[seed % 10]
    train, test = (sample(rows, y, max_rows or len(X), seed) for rows in sides)
    return Split(X[train], y[train], X[test], y[test])


def sample(rows: np.ndarray, y: np.ndarray, count: int, seed: int) -> np.ndarray:
    if len(rows) < 1.1 * count:
        return rows
    return train_test_split(rows, train_size=count, stratify=y[rows], random_state=seed)[0]


def run_sbb(data: Split, generations: int, seed: int) -> Row:
    """As published: the champion comes from the final population alone."""
    model = SBBClassifier(
        preset="thesis", n_generations=generations, n_shortlists=0, n_jobs=1, random_state=seed
    ).fit(data.X, data.y)
    programs = model.model_.form.programs
    sizes = {"size": programs.lengths.sum(), "features": len(programs.features)}
    return {"method": "SBB"} | data.rate(model.predict(data.X_test)) | sizes

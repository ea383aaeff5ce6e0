"""The benchmark data sets and their train/test splits. data/README.md describes them."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

CLASSIFICATION = (
    "thyroid",
    "shuttle",
    "census_kdd",
    "bupa",
    "pima",
    "basehock",
    "arcene",
    "madelon",
    "kdd99_10pct",
    "poker_125k",
    "covertype_93k",
    "adult",
    "bank",
    "electricity",
    "letter",
    "magic",
    "pendigits",
    "satimage",
    "phoneme",
    "spambase",
    "dna",
    "credit_approval",
)
REGRESSION = ("airfoil", "concrete", "california_housing")
LARGE = (  # those with 16,000 training rows or more
    "letter", "poker_125k", "adult", "bank", "electricity", "shuttle", "fashion_mnist",
    "covertype_93k", "census_kdd", "flights", "kdd99_10pct", "poker_1m",
)  # fmt: skip
# The defaults were chosen on splits of these sets' training rows, and on synthetic data.
TUNING = (
    "thyroid", "bupa", "pima", "basehock", "madelon", "poker_125k", "adult", "electricity",
    "letter", "pendigits", "satimage", "phoneme", "spambase", "concrete", "california_housing",
    "arcene", "census_kdd", "covertype_93k", "bank", "magic", "flights", "fashion_mnist", "shuttle",
    "dna", "credit_approval", "airfoil",
)  # fmt: skip


def load_split(
    folder: Path, name: str
) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray, np.ndarray]:
    """Return X_train, X_test, y_train and y_test of the set in `folder / name`.

    A set without a split of its own is split 75/25 with seed 0, stratified for classification.
    """
    if (folder / name / "train.csv.gz").exists():
        train, test = (_read(folder / name / f"{part}.csv.gz") for part in ("train", "test"))
    else:
        table = _read(folder / name / "data.csv.gz")
        classes = None if name in REGRESSION else table.iloc[:, -1]
        train, test = train_test_split(table, test_size=0.25, random_state=0, stratify=classes)
    X_train, X_test = (part.iloc[:, :-1].reset_index(drop=True) for part in (train, test))
    return X_train, X_test, train.iloc[:, -1].to_numpy(), test.iloc[:, -1].to_numpy()


def _read(path: Path) -> pd.DataFrame:
    # Only ? marks a missing value: NA is a category in census_kdd.
    return pd.read_csv(path, keep_default_na=False, na_values=["?"])

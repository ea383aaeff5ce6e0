"""Chapter 5, SBB against SVM and AdaBoost: `python -m bench.studies.classifiers DATA_FOLDER`."""

from pathlib import Path
from typing import Any

import click
import numpy as np
from scipy import sparse
from sklearn.ensemble import AdaBoostClassifier
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from bench.studies.common import Row, collect, plot_boxes, print_table, study
from bench.studies.tables import Split, run_sbb, sample, split

SETS = ("census_kdd", "basehock", "bupa", "pima", "thyroid", "shuttle")
GRID = {"C": [2**-1, 2**5, 2**11], "gamma": [2**-9, 2**-5, 2**-1, 2**3]}
TUNING_ROWS = 600


def packed(X: np.ndarray) -> Any:
    return sparse.csr_array(X) if X.shape[1] > 1000 else X


def run_svm(data: Split, seed: int) -> Row:
    scaler = MinMaxScaler().fit(data.X)
    X, X_test = packed(scaler.transform(data.X)), packed(scaler.transform(data.X_test))
    rows = sample(np.arange(len(data.y)), data.y, TUNING_ROWS, seed)
    folds = KFold(3, shuffle=True, random_state=seed)
    search = GridSearchCV(SVC(), GRID, cv=folds, refit=False).fit(X[rows], data.y[rows])
    model = SVC(**search.best_params_).fit(X, data.y)
    sizes = {"size": len(model.support_), "features": X.shape[1]}
    return {"method": "SVM"} | data.rate(model.predict(X_test)) | sizes


def run_adaboost(data: Split, seed: int) -> Row:
    """Ten trees. They split by entropy and keep two rows a leaf, as C4.5 does."""
    tree = DecisionTreeClassifier(criterion="entropy", min_samples_leaf=2)
    model = AdaBoostClassifier(tree, n_estimators=10, random_state=seed).fit(packed(data.X), data.y)
    splits = np.concatenate([member.tree_.feature for member in model.estimators_])
    sizes = {"size": len(splits), "features": len(set(splits[splits >= 0]))}
    return {"method": "AdaBoost"} | data.rate(model.predict(packed(data.X_test))) | sizes


@study(seeds=10, generations=1000)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--census-rows", default=10_000, show_default=True, help="To train, and to test.")
def main(
    folder: Path, census_rows: int, seeds: int, generations: int, jobs: int, out: Path
) -> None:
    """Compare accuracy, and size in instructions, support vectors or tree nodes."""

    def run(name: str, seed: int) -> list[Row]:
        data = split(folder, name, seed, census_rows if name == "census_kdd" else None)
        rows = run_sbb(data, generations, seed), run_svm(data, seed), run_adaboost(data, seed)
        return [{"case": name} | row for row in rows]

    results = collect(run, SETS, seeds, jobs, out / "classifiers.csv")
    print_table(results, ["accuracy", "balanced accuracy", "size", "features"], "SBB")
    plot_boxes(results, ["balanced accuracy", "size"], out / "classifiers.png")


if __name__ == "__main__":
    main()

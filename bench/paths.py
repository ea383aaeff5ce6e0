"""Each call as users make it, beside LightGBM: `python -m bench.paths DATA [PART ...]`.

Pin it to one core, as with `taskset -c 0`. The parts are predict, calls and commands.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import joblib
import lightgbm
import numpy as np
from scipy import sparse

import sbbgpu
from bench.datasets import REGRESSION, load_split
from sbbgpu.tables.rows import pick

SAMPLE = Path(__file__).parent.parent / "data" / "breast_cancer_train.csv"
# Per case: the data set, the form of its rows, and the preset.
CASES = {
    "tiny": ("pima", "array", "auto"),
    "narrow": ("phoneme", "array", "auto"),
    "regression": ("concrete", "array", "auto"),
    "text and gaps": ("adult", "text", "auto"),
    "wide": ("madelon", "array", "auto"),
    "sparse": ("basehock", "sparse", "auto"),
    "many classes": ("letter", "array", "auto"),
    "large, thesis": ("census_kdd", "text", "thesis"),
    "thesis": ("shuttle", "array", "thesis"),
}
BATCHES = (1, 100, 1000, 20_000)
COMMAND = ["-m", "sbbgpu"]
PEER_TRAINS = (
    "import lightgbm, pandas, sys; X = pandas.read_csv(sys.argv[1]); y = X.pop('diagnosis'); "
    "lightgbm.LGBMClassifier().fit(X, y).booster_.save_model('peer.txt')"
)
PEER_PREDICTS = (
    "import lightgbm, pandas, sys; X = pandas.read_csv(sys.argv[1]).iloc[:, :-1]; "
    "print(lightgbm.Booster(model_file='peer.txt').predict(X))"
)


def once(call: Callable[[], object]) -> float:
    return timeit.timeit(call, number=1)


def least(call: Callable[[], object]) -> float:
    """The best time of a call, over 0.15 s of them."""
    call()
    first = once(call)
    return min([first, *timeit.repeat(call, number=1, repeat=min(2000, int(0.15 / first)))])


def run_python(arguments: list[Any], **options: Any) -> None:
    subprocess.run([sys.executable, *arguments], capture_output=True, check=True, **options)


class Case:
    """A data set, and the two models of it. They are kept in `folder`, and fitted only once."""

    def __init__(self, title: str, data: Path, folder: Path) -> None:
        name, self.form, self.preset = CASES[title]
        self.title, self.path = f"{title}: {name}", folder / f"{name}.h5"
        self.kind = "Regressor" if name in REGRESSION else "Classifier"
        X, self.test, y, _ = load_split(data, name)
        self.rows = self._convert(self.test)
        kept = self.path.with_suffix(".pkl")
        if not kept.exists():
            joblib.dump(self._fit(self._convert(X), y), kept)
        self.peer, self.fit_times = joblib.load(kept)

    @cached_property
    def model(self) -> Any:
        return sbbgpu.load(self.path)

    def _convert(self, X: Any) -> Any:
        if self.form == "text":
            return X
        return sparse.csr_matrix(X.to_numpy(float)) if self.form == "sparse" else X.to_numpy(float)

    def _fit(self, X: Any, y: np.ndarray) -> tuple[lightgbm.Booster, tuple[float, float]]:
        ours = getattr(sbbgpu, f"SBB{self.kind}")(preset=self.preset, random_state=0)
        peer = getattr(lightgbm, f"LGBM{self.kind}")(n_jobs=1, verbose=-1)
        ours.set_params(time_limit=0.1).fit(X, y).set_params(time_limit=None)  # loads the kernels
        times = once(partial(ours.fit, X, y)), once(partial(peer.fit, with_categories(X), y))
        ours.save(self.path)
        return peer.booster_, times


def with_categories(X: Any) -> Any:
    """LightGBM takes no text."""
    texts = [name for name in getattr(X, "columns", []) if X[name].dtype in ("str", object)]
    return X.astype(dict.fromkeys(texts, "category")) if texts else X


def layouts(case: Case) -> Iterator[tuple[str, Callable[[Any], Any]]]:
    yield case.form, lambda X: X
    if case.title.startswith("wide"):
        yield "float32", lambda X: X.astype(np.float32)
        yield "Fortran", np.asfortranarray
    if case.form == "text":
        yield "categories", with_categories


def predictions(cases: list[Case]) -> Iterator[list[str]]:
    """Microseconds a call, and how many times faster that is than `Booster.predict`."""
    yield ["Case", "Instructions", "Input", *(f"Rows: {n:,}" for n in BATCHES), "`predict`"]
    for case in cases:
        model = case.model
        scores = getattr(model, "predict_proba", model.predict)
        peer = partial(case.peer.predict, num_threads=1)
        for form, arrange in layouts(case):
            cells = []
            for n_rows in BATCHES:
                rows = np.random.default_rng(0).integers(case.rows.shape[0], size=n_rows)
                X = arrange(pick(case.rows, rows))
                ours, theirs = least(partial(scores, X)), least(partial(peer, with_categories(X)))
                theirs += least(partial(with_categories, X)) if form == "text" else 0
                cells.append(f"{1e6 * ours:,.0f} ({theirs / ours:.1f}x)")
            labels = least(partial(model.predict, X))
            cells.append(f"{1e6 * labels:,.0f} ({theirs / labels:.1f}x)")
            yield [case.title, f"{model.n_instructions_:,}", form, *cells]


def calls(cases: list[Case]) -> Iterator[list[str]]:
    """Seconds, with LightGBM's in brackets."""
    yield [
        "Case",
        "fit",
        "save",
        "load",
        "First predict",
        "explain",
        "Export to C",
        "report",
        "`sbbgpu predict`",
    ]
    for case in cases:
        model, folder, X = case.model, case.path.parent, pick(case.rows, slice(100))
        text, table = folder / "peer.txt", folder / "test.csv"
        case.test.to_csv(table, header=model.columns_.names, index=False)
        saves = partial(model.save, folder / "copy.h5"), partial(case.peer.save_model, text)
        loads = partial(sbbgpu.load, case.path), partial(lightgbm.Booster, model_file=text)
        pairs = [case.fit_times, map(least, saves), map(least, loads)]
        alone = [
            min(once(partial(sbbgpu.load(case.path).predict, X)) for _ in range(2)),
            once(model.explain),
            once(partial(sbbgpu.export, model, folder / "model.c")),
            once(partial(model.report, folder / "report.html")),
            once(partial(run_python, [*COMMAND, "predict", case.path, table])),
        ]
        yield [case.title, *(f"{a:.3f} ({b:.3f})" for a, b in pairs), *(f"{t:.3f}" for t in alone)]


def commands(folder: Path) -> Iterator[list[str]]:
    """Seconds for a process on the sample: with nothing compiled, then the better of two runs."""
    yield ["Command", "First run", "Later runs"]
    runs = {
        "sbbgpu --help": [*COMMAND, "--help"],
        "import the estimator": ["-c", "from sbbgpu import SBBClassifier"],
        "sbbgpu train": [*COMMAND, "train", SAMPLE, "-o", "sample.h5"],
        "sbbgpu train --preset thesis": [*COMMAND, "train", SAMPLE, "--preset", "thesis"],
        "sbbgpu predict": [*COMMAND, "predict", "sample.h5", SAMPLE],
        "sbbgpu explain": [*COMMAND, "explain", "sample.h5"],
        "sbbgpu export": [*COMMAND, "export", "sample.h5", "-o", "model.c"],
        "sbbgpu report": [*COMMAND, "report", "sample.h5"],
        "A script that trains LightGBM": ["-c", PEER_TRAINS, SAMPLE],
        "A script that predicts with it": ["-c", PEER_PREDICTS, SAMPLE],
    }
    for title, arguments in runs.items():
        run = partial(run_python, arguments, cwd=folder)
        first = ""
        if title.startswith(("sbbgpu train", "sbbgpu predict")):  # the others compile little
            run = partial(run, env=os.environ | {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=folder)})
            first = f"{once(run):.1f}"
        yield [title, first, f"{min(once(run), once(run)):.2f}"]


def show(rows: Iterator[list[str]]) -> None:
    header = next(rows)
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=["predict", "calls", "commands"])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the fitted models")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        titles = arguments.cases if {"predict", "calls"} & set(arguments.parts) else []
        cases = [Case(title, arguments.data, folder) for title in titles]
        parts = {"predict": predictions(cases), "calls": calls(cases), "commands": commands(folder)}
        for part in arguments.parts:
            show(parts[part])


if __name__ == "__main__":
    main()

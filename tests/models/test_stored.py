"""Files written by earlier releases must open whole. Never rewrite those in `stored/`."""

from pathlib import Path

import pandas as pd
import pytest

from sbbgpu import load

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("version", [1])
@pytest.mark.parametrize("name", ["classifier", "thesis", "regressor"])
def test_a_stored_model_predicts_as_it_did(version, name):
    model = load(STORED / f"v{version}_{name}.h5")
    rows = pd.read_csv(STORED / f"v{version}_rows.csv")
    X = rows[list(model.feature_names_in_)]
    assert model.predict(X).tolist() == pytest.approx(rows[name].tolist())
    assert model.history_ and "Bidders" in model.explain()
    if name != "thesis":
        expected = pytest.approx(rows[f"{name}_team"].tolist())
        assert model.select(levels=1).predict(X).tolist() == expected

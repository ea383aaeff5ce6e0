"""Estimators put together by hand, which reach cases that training seldom does."""

from dataclasses import replace

import numpy as np

from sbbgpu import SBBClassifier
from sbbgpu.backends.feature_kinds import SCALED
from sbbgpu.models.model import Model
from sbbgpu.programs.stack import Stack
from sbbgpu.tables.columns import Columns
from sbbgpu.tables.features import FEATURE, Features
from tests.backends import samples


def classifier(form, classes, features=None, columns=None):
    """By default, its features are the sample points' columns as they are."""
    plain = [(column, SCALED, 0, 1, 0) for column in range(samples.N_FEATURES)]
    features = features or Features(np.array(plain, FEATURE), np.zeros(0, np.float32))
    model = SBBClassifier(n_jobs=1)
    model.model_, model.classes_ = Model(features, form), np.asarray(classes)
    model.columns_ = columns or Columns.of(samples.points(1))
    model.n_features_in_, model.history_, model._front = len(model.columns_.names), [], []
    if columns:
        model.feature_names_in_ = np.array(columns.names, object)
    return model


def bidding(programs, classes=None, **parts):
    """A classifier whose scores are the programs' bids, neither clipped nor summed."""
    stack = replace(Stack.of([], np.zeros(len(programs))), programs=programs)
    model = classifier(stack, np.arange(len(programs)) if classes is None else classes, **parts)
    compact = model.model_.compact_form
    vars(compact)["scorers"] = compact.programs.code
    return model


def hard_points(n_points):
    """Ordinary rows, and then rows of awkward values and of values of every size."""
    rng, shape = np.random.default_rng(0), (n_points, samples.N_FEATURES)
    sized = rng.uniform(-1, 1, shape) * 2.0 ** rng.integers(-150, 128, shape)
    awkward = rng.choice(np.append(samples.awkward_values(), [0, -0.0, np.nan]), shape)
    return np.concatenate([samples.points(n_points), awkward, sized, np.zeros((1, shape[1]))])

"""`Readable`: the methods by which users read an estimator or a policy."""

from sbbgpu.models.census import Census
from sbbgpu.models.explain import explain
from sbbgpu.reports.subject import Subject


class Readable:
    _census = Census()

    def _subject(self) -> Subject:
        raise NotImplementedError

    def explain(self) -> str:
        """The model as text: its teams, their programs, and the features that they read."""
        subject = self._subject()
        kind, names, center, spread = subject.outputs
        if kind == "regressor":
            rule = f"The prediction is {center:.9g} + {spread:.9g} * score."
            return explain(subject.model, subject.columns, ["score"], rule)
        rule = "The class with the highest score is predicted."
        return explain(subject.model, subject.columns, [f"class {n!r}" for n in names], rule)

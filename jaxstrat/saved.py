"""Opening a saved fit, which may need any estimator's code to predict again."""

from pathlib import Path
from typing import Any

from jaxstrat.results import storage
from jaxstrat.results.fit import Fit, Predictor


def load(path: str | Path) -> Fit:
    """Open a file written by `Fit.save`."""
    return storage.read(path, _restore)


def _restore(description: dict[str, Any]) -> Predictor:
    from jaxstrat.selection.prediction import SelectionPredictor

    return {"Heckman": SelectionPredictor}[description["estimator"]].restore(description)

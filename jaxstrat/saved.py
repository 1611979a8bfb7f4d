"""Opening a study, or a saved fit, which may need any estimator's code to predict again."""

from pathlib import Path
from typing import Any

from jaxstrat.results import storage
from jaxstrat.results.fit import Predictor


def load(path: str | Path) -> Any:
    """Open a `Fit` from the file that `save` wrote, or a `Study` from its folder."""
    if Path(path).is_dir():
        from jaxstrat.simulation.study import Study

        return Study.open(Path(path))
    return storage.read(path, _restore)


def _restore(description: dict[str, Any]) -> Predictor:
    from jaxstrat.selection.prediction import SelectionPredictor

    return {"Heckman": SelectionPredictor}[description["estimator"]].restore(description)

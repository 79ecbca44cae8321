"""The view of the runs that a link opens on. MLflow's default cuts their names short and shows no metric."""

import json

from monna_sweeps.store.mlflow_internals import CREATED_COLUMN, VIEW_TAG_PREFIX
from monna_sweeps.store.record import GROUP_MEAN, ROUND, STATUS

KEY = "monna"
TAG = f"{VIEW_TAG_PREFIX}{KEY}"

RUNS_LOADED = 100
"""At first. The mean in a group's row is of those alone."""


def _metrics(*names: str) -> dict[str, int]:
    return {f"metrics.`final_{name}`": 20 + 8 * len(f"final_{name}") for name in names}


# MLflow leaves out the columns that no run has. Up to the status, they fit a laptop's window.
_CHOSEN = (
    _metrics("test_accuracy", "test_rmse")
    | {f"tags.`{STATUS}`": 95, f"tags.`{ROUND}`": 115, f"tags.`{GROUP_MEAN}`": 190}
    | _metrics("val_accuracy", "val_rmse", "test_accuracy_worst", "test_rmse_worst", "test_backdoor_success")
)
_WIDTHS = {"attributes.`Run Name`": 310, CREATED_COLUMN: 45} | _CHOSEN
STATE = json.dumps({"selectedColumns": list(_CHOSEN), "columnOrder": list(_WIDTHS), "columnWidths": _WIDTHS})

"""The view of the runs that a link opens on. MLflow's default cuts their names short and shows no metric."""

import json

from monna_sweeps.store.mlflow_internals import VIEW_TAG_PREFIX

KEY = "monna"
TAG = f"{VIEW_TAG_PREFIX}{KEY}"

# MLflow leaves out the columns that no run has.
_SCORES = [name for score in ("accuracy", "rmse") for name in (f"val_{score}", f"test_{score}", f"test_{score}_worst")]
_METRICS = [f"metrics.`final_{name}`" for name in [*_SCORES, "test_backdoor_success"]]
_WIDTHS = {"attributes.`Run Name`": 480} | dict.fromkeys(_METRICS, 180)
STATE = json.dumps({"selectedColumns": _METRICS, "columnOrder": list(_WIDTHS), "columnWidths": _WIDTHS})

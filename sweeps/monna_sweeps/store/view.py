"""The view of the runs that a link opens on. MLflow's default cuts their names short and shows no metric."""

import json

from monna_sweeps.store.mlflow_internals import VIEW_TAG_PREFIX

KEY = "monna"
TAG = f"{VIEW_TAG_PREFIX}{KEY}"

_METRICS = [f"metrics.`final_{name}`" for name in ("val_accuracy", "test_accuracy", "test_accuracy_worst")]
_WIDTHS = {"attributes.`Run Name`": 480} | dict.fromkeys(_METRICS, 180)
STATE = json.dumps({"selectedColumns": _METRICS, "columnOrder": list(_WIDTHS), "columnWidths": _WIDTHS})

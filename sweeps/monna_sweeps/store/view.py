"""The saved views of MLflow's list, and the tags that they show. No result is read back from those tags.

The views show no metric. MLflow lists a metric's last value even when that is of an earlier `rounds`, lists infinity as
a number, and averages a group over just the runs that it has loaded.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping

NAME, GROUP, METHOD = "mlflow.runName", "group", "method"
CURRENT, STATUS, ROUND, ERROR = "current", "status", "round", "error"
GROUP_MEAN, STANDS_FOR_GROUP = "group_mean", "monna.stands_for_group"
REPORT = "monna.files"

# These are the words in which the UI saves its own state. It ignores one that it does not know, so a test checks them.
KIND = {"mlflow.experimentKind": "custom_model_development"}
"""An experiment without this tag opens in the UI's mode for language models, which shows no runs."""
_VIEW_TAG = "mlflow.sharedViewState."
_NAME_COLUMN, _CREATED_COLUMN = "attributes.`Run Name`", "runDateAndNestInfo"
_FIRST_VIEW = "monna"


def link(server: str, experiment_id: str, experiment_tags: Mapping[str, str]) -> str:
    """The address of an experiment's runs. It opens on the view Trials, if the experiment has that."""
    address = f"{server}/#/experiments/{experiment_id}/runs?workflowType=machine_learning"
    if _VIEW_TAG + _FIRST_VIEW in experiment_tags:
        return f"{address}&viewStateShareKey={_FIRST_VIEW}"
    return address


def score_tags(metrics: Mapping[str, float]) -> dict[str, str]:
    """The final scores, with the digits of `monna results`."""
    return {name: as_text(value) for name, value in metrics.items() if is_score(name)}


def is_score(name: str) -> bool:
    return name.startswith(("final_test_", "final_val_"))


def as_text(value: float) -> str:
    return f"{value:.4f}" if 1e-3 <= abs(value) < 1e5 else f"{value:.4g}"


def saved_views(scores: Iterable[str] = ()) -> dict[str, str]:
    """The four views, as tags of the experiment. `scores` are the names that its tasks rank by."""
    scores = sorted({"accuracy", "rmse", *scores})
    # MLflow leaves out the columns that no run has. Up to the round, they fit a laptop's window.
    columns = (
        _wide_as_their_names(f"final_test_{score}" for score in scores)
        | {STATUS: 110, ROUND: 80, ERROR: 400}
        | _wide_as_their_names(name for score in scores for name in (f"final_val_{score}", f"final_test_{score}_worst"))
        | _wide_as_their_names(["final_test_backdoor_success"])
    )
    views = {
        _FIRST_VIEW: ("Trials", _state(f"tags.{CURRENT} = 'true'", 310, columns)),
        # The name of the run that stands for a group has a seed in it, so it is folded away.
        "monna-means": (
            "Means over seeds",
            _state(f"tags.`{STANDS_FOR_GROUP}` = 'true'", 50, {GROUP_MEAN: 260, GROUP: 500}),
        ),
        "monna-other": ("Other runs", _state(f"tags.{CURRENT} = 'false'", 400, columns)),
        "monna-reports": ("Reports", _state(f"tags.`{REPORT}` != ''", 400, {})),
    }
    # The menu has the latest first.
    return {
        _VIEW_TAG + key: json.dumps({"name": name, "createdAt": len(views) - place, "state": state})
        for place, (key, (name, state)) in enumerate(views.items())
    }


def _wide_as_their_names(names: Iterable[str]) -> dict[str, int]:
    return {name: 20 + 8 * len(name) for name in names}


def _state(condition: str, name_width: int, tag_widths: Mapping[str, int]) -> str:
    chosen = {f"tags.`{tag}`": width for tag, width in tag_widths.items()}
    widths = {_NAME_COLUMN: name_width, _CREATED_COLUMN: 45} | chosen
    return json.dumps(
        {
            "searchFilter": condition,
            "orderByKey": f"tags.`{NAME}`",
            "orderByAsc": True,
            "selectedColumns": list(chosen),
            "columnOrder": list(widths),
            "columnWidths": widths,
            "chartsSearchFilter": "^(?!final_)",
        }
    )

"""monna uses only what MLflow documents."""

import re
from pathlib import Path

import mlflow

from tests.sweeps.project import sources


def test_only_documented_modules_of_mlflow_are_used():
    named = re.compile(r"(?:from|import) mlflow\.(\w+)|(?<![\w.\"/])mlflow\.(\w+)\.")
    used = {(name, "".join(found)) for name, text in sources().items() for found in named.findall(text)}
    documented = {"artifacts", "entities", "environment_variables"}
    # The base class that MLflow's guide to plug-ins prescribes lies in `mlflow.store`.
    others = {(name, module) for name, module in used if module not in documented}
    assert others == {("store/ui/plugin.py", "store")}


def test_the_ui_still_knows_the_words_of_the_saved_views_and_of_the_link():
    """It would ignore an unknown one silently. report/test_ui.py checks what a link does open on."""
    unseen = {"mlflow.experimentKind", "custom_model_development", "mlflow.sharedViewState.", "runDateAndNestInfo"}
    unseen |= {"workflowType", "machine_learning", "viewStateShareKey"}
    for script in Path(mlflow.__file__).parent.glob("server/js/build/static/js/*.js"):
        content = script.read_bytes()
        unseen = {word for word in unseen if word.encode() not in content}
    assert not unseen

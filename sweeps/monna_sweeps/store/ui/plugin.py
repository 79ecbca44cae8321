"""A plug-in for the MLflow server of `monna ui`, by which it finds the files of a store that was moved or copied.

It follows the example of an artifact repository in MLflow's guide to plug-ins. `server.py` names it to the server.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository


class ArtifactsInStore(LocalArtifactRepository):
    def __init__(self, artifact_uri: str, **options: Any) -> None:
        # Wherever the store lay, the address of a run's files ends in EXPERIMENT/RUN/artifacts.
        here = Path(os.environ["MONNA_UI_ARTIFACTS"], *artifact_uri.split("/")[-3:])
        super().__init__(here.as_uri() if here.parents[1].is_dir() else artifact_uri, **options)

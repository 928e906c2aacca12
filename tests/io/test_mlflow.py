"""The manual's MLflow recipe runs. MLflow is large, so no extra installs it."""

import re
from pathlib import Path

import pytest

from epiattn_sklearn import __version__

PAGE = Path(__file__).parents[2] / "docs" / "service.md"


# MLflow's own deprecations are not ours to mend.
@pytest.mark.filterwarnings("default")
def test_the_recipe_logs_and_restores_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    mlflow = pytest.importorskip("mlflow")
    (tmp_path / f"epiattn_sklearn-{__version__}-py3-none-any.whl").touch()
    text, names = PAGE.read_text(encoding="utf-8"), {}
    for fence in ("python", "py"):
        exec(re.search(rf"(?ms)^```{fence}\n(.*?)^```", text)[1], names)
    classes = {name.rpartition(".")[2] for name in names["trusted"]}
    assert classes == {"SelectiveClassifier", "EpiAttentionClassifier"}
    model, rows = names["model"], names["X_new"]
    generic = mlflow.pyfunc.load_model(names["logged"].model_uri)
    assert (generic.predict(rows) == model.predict(rows)).all()
    folder = Path(mlflow.artifacts.download_artifacts(names["logged"].model_uri))
    (wheel,) = re.findall(r".*\.whl", (folder / "requirements.txt").read_text("utf-8"))
    assert (folder / wheel).is_file()
    with pytest.raises(mlflow.MlflowException, match="untrusted"):
        mlflow.sklearn.save_model(model, "bare", pip_requirements=[])

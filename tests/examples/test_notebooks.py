import json
import re

import nbformat
import pytest

from examples import run_notebooks
from examples.benchmarks import explanations
from examples.benchmarks.models import ours
from tests.cohorts import peer

# The fewest figures, and words that a late cell must print.
EXPECTED = {
    "bank_marketing": (5, "Same answers as in Python: 100.0%"),
    "breast_cancer": (5, "Certified on"),
    "clinical_study": (6, "risk of the event by time 5"),
    "motor_claims": (3, "premium"),
}


def printed(notebook):
    outputs = [out for cell in notebook.cells for out in cell.get("outputs", ())]
    return "".join(
        o.get("text") or o.get("data", {}).get("text/plain") for o in outputs
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", run_notebooks.NAMES)
def test_notebook_runs_at_reduced_size(name, data_dir, monkeypatch):
    if name == "clinical_study":
        peer("linear_model")
    monkeypatch.setenv("EPIATTN_DATA", str(data_dir.resolve()))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    text = printed(run_notebooks.run(name, quick=True))
    n_figures, verdict = EXPECTED[name]
    assert text.count("<Figure") >= n_figures
    assert verdict in text
    assert "ipykernel" not in text
    assert "site-packages" not in text


@pytest.mark.parametrize("name", run_notebooks.NAMES)
def test_notebook_needs_no_file_beside_it(name):
    notebook = nbformat.read(run_notebooks.FOLDER / f"{name}.ipynb", 4)
    code = "\n".join(c.source for c in notebook.cells if c.cell_type == "code")
    imported = set(re.findall(r"(?m)^(?:from|import) (\w+)", code))
    beside = {path.stem for path in run_notebooks.FOLDER.iterdir()}
    assert "epiattn_sklearn" in imported
    assert not imported & {"examples", *beside}


def test_only_a_full_run_is_stored(tmp_path, monkeypatch):
    code = "import os, warnings; warnings.warn('size ' + os.environ['EPIATTN_QUICK'])"
    path = tmp_path / "bank_marketing.ipynb"
    cells = [nbformat.v4.new_code_cell(code)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), path)
    monkeypatch.setattr(run_notebooks, "FOLDER", tmp_path)
    before = path.read_bytes()
    run_notebooks.main(["--quick", "--only", path.stem])
    assert path.read_bytes() == before
    run_notebooks.main(["--only", path.stem])
    assert printed(nbformat.read(path, 4)).startswith("UserWarning: size 0")


def test_benchmark_resumes_from_stored_results(small, tmp_path, monkeypatch, capsys):
    small[0].assign(y=small[1][2]).to_csv(tmp_path / "t.csv", index=False)
    suite = {"bank": {"file": "t.csv", "target": "y"}}
    (tmp_path / "suite.json").write_text(json.dumps(suite))
    monkeypatch.setitem(explanations.OURS, "epi", ours("epi", max_iter=2))
    monkeypatch.setattr(explanations.common, "use_threads", lambda threads: None)
    options = ["--data", str(tmp_path), "--cache", str(tmp_path), "--rows", "3"]
    options += ["--parts", "agreement", "deletion"]
    outputs = []
    for mode in (["--report"], [], ["--report"]):
        explanations.main(options + mode)
        outputs.append(capsys.readouterr().out)
    assert outputs[0].count("missing") == 2
    assert "| contributions |" in outputs[1]
    assert outputs[1] == outputs[2]

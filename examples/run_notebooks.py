"""Run the example notebooks and store their outputs in them."""

import argparse
import os
import re
from collections.abc import Sequence
from pathlib import Path

import nbformat
from nbclient import NotebookClient

FOLDER = Path(__file__).parent
NAMES = sorted(path.stem for path in FOLDER.glob("*.ipynb"))
# A warning's text is worth keeping, but not the path of the file that raised it.
_WARNING_SOURCE = re.compile(r"^.+:\d+: (?=\w*Warning: )", re.MULTILINE)


def run(name: str, *, quick: bool) -> nbformat.NotebookNode:
    """Execute a notebook in a fresh kernel and return it. Its file is not changed."""
    notebook = nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)
    settings = {
        "EPIATTN_QUICK": "1" if quick else "0",
        "MPLBACKEND": "module://matplotlib_inline.backend_inline",
        "TQDM_DISABLE": "1",
        "PYTHONWARNINGS": "ignore:IProgress not found",  # from importing shap
    }
    client = NotebookClient(notebook, record_timing=False, coalesce_streams=True)
    client.execute(cwd=str(FOLDER), env=os.environ | settings)
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            if output.get("name") == "stderr":
                output.text = _WARNING_SOURCE.sub("", output.text)
    return notebook


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--quick", action="store_true", help="run at a reduced size; store nothing")
    add("--only", nargs="+", choices=NAMES, default=NAMES, help="default: all")
    args = parser.parse_args(argv)
    for name in args.only:
        notebook = run(name, quick=args.quick)
        if not args.quick:
            nbformat.write(notebook, FOLDER / f"{name}.ipynb")
        print(f"{name}: {'ran at reduced size' if args.quick else 'ran and stored'}")


if __name__ == "__main__":
    main()

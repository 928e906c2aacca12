"""Score an ONNX file as a service would, with onnxruntime and NumPy alone.

Run ``python service_scorer.py FOLDER``. The folder has model.onnx and inputs.npz, and
gets all.npz for the whole batch and single.npz for the first rows, one at a time.
"""

import sys
from pathlib import Path

import numpy as np
from onnxruntime import InferenceSession, SessionOptions

SINGLE_ROWS = 200


def open_session(path: Path) -> InferenceSession:
    options = SessionOptions()
    options.intra_op_num_threads = 1
    return InferenceSession(path, options)


def main(folder: Path) -> None:
    session = open_session(folder / "model.onnx")
    stored = np.load(folder / "inputs.npz").items()
    fed = {k: v.astype(object) if v.dtype.kind == "U" else v for k, v in stored}
    singles = [
        session.run(None, {name: cells[[row]] for name, cells in fed.items()})
        for row in range(SINGLE_ROWS)
    ]
    results = {
        "all": session.run(None, fed),
        "single": [np.concatenate(parts) for parts in zip(*singles, strict=True)],
    }
    names = [output.name for output in session.get_outputs()]
    for kind, outputs in results.items():
        plain = [v.astype(str) if v.dtype == object else v for v in outputs]
        np.savez(folder / kind, **dict(zip(names, plain, strict=True)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

import hashlib
import io
import math
import os
import socket
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from epiattn_sklearn.datasets import (
    _bank_marketing,
    _download,
    fetch_bank_marketing,
    make_context_switch,
    make_syn,
)

SHA256, RETRIES = _bank_marketing.SHA256, _download.RETRIES
KEPT = "bank_marketing/bank-additional-full.csv"
TEXT = b'"age";"job";"y"\r\n56;"housemaid";"no"\r\n37;"unknown";"yes"\r\n'
FRAME = pd.DataFrame(
    {"age": [56, 37], "job": ["housemaid", "unknown"], "y": ["no", "yes"]}
)


def zipped(entries):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def as_uci_packs_it(text):
    inner = {
        "__MACOSX/bank-additional/._bank-additional-full.csv": b"resource fork",
        "bank-additional/bank-additional-full.csv": text,
    }
    return zipped({"bank.zip": zipped({}), "bank-additional.zip": zipped(inner)})


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests += 1
        self.send_response(503 if server.requests <= server.busy_for else server.status)
        for _ in range(server.tells_length):
            self.send_header("Content-Length", str(len(server.body)))
        self.end_headers()
        self.wfile.write(server.body[: server.cut_at])

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    """A loopback stand-in for UCI. Every test of the fetcher must use it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.status, server.requests = as_uci_packs_it(TEXT), 200, 0
        server.cut_at, server.tells_length, server.busy_for = None, True, 0
        monkeypatch.setattr(_download, "RETRIES", 0)
        url = f"http://127.0.0.1:{server.server_port}/bank+marketing.zip"
        monkeypatch.setattr(_bank_marketing, "URL", url)
        monkeypatch.setattr(_bank_marketing, "SHA256", hashlib.sha256(TEXT).hexdigest())
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setenv("EPIATTN_DATA", str(tmp_path))
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def cached(tmp_path):
    return tmp_path / KEPT


def files_under(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_downloads_once_then_reads_the_cache(server, tmp_path, cached):
    bunch = fetch_bank_marketing()
    X, y = fetch_bank_marketing(return_X_y=True)
    assert server.requests == 1
    assert files_under(tmp_path) == [cached]
    assert cached.read_bytes() == TEXT
    pd.testing.assert_frame_equal(bunch.frame, FRAME)
    pd.testing.assert_frame_equal(bunch.data.join(bunch.target), FRAME)
    pd.testing.assert_frame_equal(X.join(y), FRAME)
    assert bunch.feature_names == ["age", "job"]


@pytest.mark.parametrize("progress", [True, False])
def test_progress_bar(server, capsys, progress):
    fetch_bank_marketing(progress=progress)
    out, err = capsys.readouterr()
    assert out == ""
    assert "100%" in err if progress else err == ""


def test_data_home_wins_over_the_environment_and_that_over_home(
    server, tmp_path, monkeypatch
):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    fetch_bank_marketing(data_home="~/given")
    assert files_under(tmp_path) == [tmp_path / "given" / KEPT]
    monkeypatch.delenv("EPIATTN_DATA")
    fetch_bank_marketing()
    assert (tmp_path / "epiattn_data" / KEPT).is_file()
    with pytest.raises(TypeError, match=r"data_home must be .* got 3"):
        fetch_bank_marketing(data_home=3)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"cut_at": 100}, "100 bytes read"),
        ({"cut_at": 100, "tells_length": False}, "not a zip file"),
        ({"body": as_uci_packs_it(TEXT.replace(b"56", b"57"))}, "its sha256 is"),
        ({"body": b"<html>Sign in to this network</html>"}, "not a zip file"),
        ({"body": zipped({"other.csv": TEXT})}, "no item named 'bank-additional.zip'"),
        ({"status": 404}, "404"),
    ],
)
def test_failed_download_names_the_cause_and_keeps_nothing(
    server, tmp_path, cached, fault, cause
):
    vars(server).update(fault)
    with pytest.raises(OSError, match=cause) as caught:
        fetch_bank_marketing()
    assert str(cached) in str(caught.value)
    assert files_under(tmp_path) == []


@pytest.mark.parametrize("body", [b"x" * 3000, as_uci_packs_it(b"x" * 3000)], ids=len)
def test_oversized_reply_is_refused(server, monkeypatch, body):
    server.body = body
    monkeypatch.setattr(_download, "MAX_BYTES", 2000)
    with pytest.raises(OSError, match="limit of 2000 bytes"):
        fetch_bank_marketing()


def test_offline_message_says_which_file_goes_where(server, cached, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))  # ours, and never listening
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/bank+marketing.zip"
        monkeypatch.setattr(_bank_marketing, "URL", url)
        with pytest.raises(OSError, match="To work offline") as caught:
            fetch_bank_marketing()
        original = cached.with_name("bank+marketing.zip")
        for part in (url, str(original), str(cached)):
            assert part in str(caught.value)
        cached.parent.mkdir()
        for path, content in (original, server.body), (cached, TEXT):
            path.write_bytes(content)
            pd.testing.assert_frame_equal(fetch_bank_marketing().frame, FRAME)
            path.unlink()


def test_a_repeated_length_gets_the_usual_advice(server):
    server.tells_length = 2
    with pytest.raises(OSError, match=r"Could not download.*To work offline"):
        fetch_bank_marketing()


def test_a_busy_server_is_asked_again(server, monkeypatch):
    monkeypatch.setattr(_download, "RETRIES", RETRIES)
    server.busy_for = 1
    pd.testing.assert_frame_equal(fetch_bank_marketing().frame, FRAME)
    assert server.requests == 2


def test_download_can_be_forbidden(server):
    with pytest.raises(FileNotFoundError, match="download_if_missing is False"):
        fetch_bank_marketing(download_if_missing=False)
    assert server.requests == 0


@pytest.mark.parametrize("content", [b"", TEXT[:30], TEXT.replace(b";", b",")])
def test_corrupt_cached_file_is_refused_and_left_alone(server, cached, content):
    cached.parent.mkdir()
    cached.write_bytes(content)
    with pytest.raises(OSError, match=r"damaged or was edited.*Move or delete"):
        fetch_bank_marketing()
    assert cached.read_bytes() == content
    cached.unlink()
    pd.testing.assert_frame_equal(fetch_bank_marketing().frame, FRAME)


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace(b"\r\n", b"\n"),
        TEXT.replace(b"\r\n", b"\r"),
        TEXT.rstrip(),
        b"\xef\xbb\xbf" + TEXT,
    ],
    ids=["LF", "CR", "no last newline", "byte order mark"],
)
def test_resaved_copy_gives_the_same_table(server, cached, content):
    cached.parent.mkdir()
    cached.write_bytes(content)
    pd.testing.assert_frame_equal(fetch_bank_marketing().frame, FRAME)
    assert (server.requests, cached.read_bytes()) == (0, content)


def test_read_only_folder_still_gives_the_table(server, tmp_path, monkeypatch):
    def refuse(path, *args, **kwargs):
        raise PermissionError(13, "Permission denied", str(path))

    tmp_path.chmod(0o555)
    with monkeypatch.context() as patch:
        if os.access(tmp_path, os.W_OK):  # root ignores the mode
            patch.setattr(Path, "mkdir", refuse)
        with pytest.warns(UserWarning, match="Could not cache.*data_home") as caught:
            bunch = fetch_bank_marketing()
    tmp_path.chmod(0o755)
    assert caught[0].filename == __file__
    assert files_under(tmp_path) == []
    pd.testing.assert_frame_equal(bunch.frame, FRAME)


def test_interrupted_write_leaves_no_file(server, tmp_path, monkeypatch):
    def interrupted(descriptor):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fetch_bank_marketing()
    assert files_under(tmp_path) == []


def test_concurrent_fetches_share_a_folder(server, tmp_path, cached):
    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(fetch_bank_marketing, progress=False) for _ in range(4)]
    for job in jobs:
        pd.testing.assert_frame_equal(job.result().frame, FRAME)
    assert files_under(tmp_path) == [cached]


def test_published_table_passes_its_checksum(server, data_dir, monkeypatch):
    monkeypatch.setattr(_bank_marketing, "SHA256", SHA256)
    server.body = as_uci_packs_it((data_dir / KEPT).read_bytes())
    X, y = fetch_bank_marketing(data_home=data_dir, return_X_y=True)
    assert server.requests == 0
    assert X.shape == (41_188, 20)
    assert X.select_dtypes("number").shape[1] == 10
    assert y.value_counts().to_dict() == {"no": 36_548, "yes": 4_640}
    pd.testing.assert_frame_equal(fetch_bank_marketing().data, X)


def make(task, *args, **kwargs):
    if task == "switch":
        return make_context_switch(*args, **kwargs)
    return make_syn(task, *args, **kwargs)


def truth(task, row):
    """One row's log-odds and relevant columns, from the tasks' definitions."""
    if task == "switch":
        names = [f"x{3 * row['g'] + i}" for i in range(3)]
        a, b, c = (row[name] for name in names)
        sign = -1 if row["g"] % 2 else 1
        return sign * (1.5 * a - 2 * math.tanh(2 * b) + 2 * abs(c) - 1.6), names
    if task > 3:
        below, above = {4: (1, 2), 5: (1, 3), 6: (2, 3)}[task]
        return truth(below if row["x11"] < 0 else above, row)
    if task == 1:
        return -row["x1"] * row["x2"], ["x1", "x2"]
    if task == 2:
        names = ["x3", "x4", "x5", "x6"]
        return 4 - sum(row[name] ** 2 for name in names), names
    names = ["x7", "x8", "x9", "x10"]
    a, b, c, d = (row[name] for name in names)
    return 10 * math.sin(a / 5) - abs(b) - c - math.exp(-d) + 2.4, names


BEST_AUC = {"switch": 0.898, 1: 0.699, 2: 0.899, 3: 0.906, 4: 0.821, 5: 0.822, 6: 0.903}


@pytest.mark.parametrize("task", BEST_AUC)
def test_rows_follow_the_definition(task):
    made = make(task, 40, random_state=0)
    assert made.relevant.shape == (40, 16 if task == "switch" else 10)
    for i, row in enumerate(made.data.to_dict("records")):
        logit, names = truth(task, row)
        assert made.probability[i] == pytest.approx(1 / (1 + math.exp(-logit)))
        assert list(made.relevant.columns[made.relevant.loc[i]]) == names


@pytest.mark.parametrize(("task", "auc"), BEST_AUC.items())
def test_true_probability_reaches_the_known_auc(task, auc):
    made = make(task, 200_000, random_state=0)
    assert roc_auc_score(made.target, made.probability) == pytest.approx(auc, abs=0.004)
    assert made.target.mean() == pytest.approx(made.probability.mean(), abs=0.004)


def test_context_levels_are_categories_and_equally_likely():
    data = make_context_switch(random_state=0).data
    assert list(data.select_dtypes("category")) == ["g", "h"]
    np.testing.assert_allclose(data["g"].value_counts() / 10_000, [0.25] * 4, atol=0.02)
    assert data["h"].nunique() == 3


@pytest.mark.parametrize("task", ["switch", 4])
@pytest.mark.parametrize("seed", [int, np.random.RandomState, np.random.default_rng])
def test_seed_decides_the_rows(task, seed):
    first, again, other = (make(task, 50, random_state=seed(s)) for s in (0, 0, 1))
    assert all(first[key].equals(again[key]) for key in first)
    assert not first.data.equals(other.data)


@pytest.mark.parametrize("task", ["switch", 4])
def test_no_seed_gives_fresh_rows_without_the_global_generator(task):
    def global_state():
        _, keys, position, *_ = np.random.get_state()  # noqa: NPY002
        return keys.tolist(), position

    before = global_state()
    assert not make(task, 1).data.equals(make(task, 1).data)
    assert global_state() == before


@pytest.mark.parametrize(
    ("task", "n_samples", "error", "message"),
    [
        (7, 10, ValueError, "number must be an integer from 1 to 6, got 7"),
        ("Syn1", 10, TypeError, "number must be an integer"),
        (1, 0, ValueError, "n_samples must be .* at least 1, got 0"),
        ("switch", 1e4, TypeError, "n_samples must be an integer"),
    ],
)
def test_bad_arguments_are_named(task, n_samples, error, message):
    with pytest.raises(error, match=message):
        make(task, n_samples)

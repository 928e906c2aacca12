import functools
import io
import tarfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from epiattn_sklearn.datasets import _physionet, fetch_physionet2012
from examples.papers import physionet

STAYS = {
    "set-a/12.txt": b"Time,Parameter,Value\n00:00,RecordID,12\n00:00,Height,-1\n",
    "set-a/11.txt": b"Time,Parameter,Value\r\n00:00,RecordID,11\r\n47:05,Na,141.5\r\n",
    "set-a/._11.txt": b"resource fork",
}
OUTCOMES = b"RecordID,Length_of_stay,In-hospital_death\n11,5,0\n12,-1,1\n"


def packed(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


@pytest.fixture
def site(monkeypatch, tmp_path):
    """The folder that a loopback stand-in for PhysioNet serves."""
    folder = tmp_path / "site" / "physionet2012"
    folder.mkdir(parents=True)
    (folder / "set-a.tar.gz").write_bytes(packed(STAYS))
    (folder / "Outcomes-a.txt").write_bytes(OUTCOMES)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        monkeypatch.setattr(
            _physionet, "URL", f"http://127.0.0.1:{server.server_port}/"
        )
        monkeypatch.setitem(_physionet.COUNTS, "a", (2, 1))
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setenv("EPIATTN_DATA", str(tmp_path))
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield folder
        server.shutdown()
        thread.join()


def test_a_download_its_cache_and_files_put_by_hand_agree(site):
    with pytest.raises(FileNotFoundError, match=r"Outcomes-a\.txt"):
        fetch_physionet2012(download_if_missing=False)
    X, y = fetch_physionet2012(return_X_y=True)
    assert X.fillna(0).to_numpy().tolist() == [
        [11, "47:05", "Na", 141.5],
        [12, "00:00", "Height", 0],
    ]
    assert y.to_dict() == {11: 0, 12: 1}
    for home in None, site.parent:
        assert fetch_physionet2012(
            data_home=home, download_if_missing=False
        ).data.equals(X)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("set-a.tar.gz", b"<html>"),
        ("set-a.tar.gz", packed(STAYS)[:-20]),
        ("set-a.tar.gz", packed(dict(list(STAYS.items())[1:]))),
        ("Outcomes-a.txt", OUTCOMES.replace(b"5,0", b"5,1")),
    ],
    ids=["a page", "cut short", "a stay short", "other deaths"],
)
def test_a_wrong_file_is_refused_and_not_kept(site, tmp_path, name, content):
    (site / name).write_bytes(content)
    with pytest.raises(OSError, match=f"Could not download {name}.*offline"):
        fetch_physionet2012()
    assert not (tmp_path / "physionet2012" / "set-a.csv.gz").exists()
    with pytest.raises(OSError, match="damaged"):
        fetch_physionet2012(data_home=site.parent)


def test_abstention_stops_at_seventy_percent_correct():
    y = np.array([0, 1, 0, 0, 0, 0, 0, 0, 1, 0])
    predicted = np.array([0] * 9 + [1])
    found = physionet.abstention(y[::-1], predicted[::-1], -np.arange(10))
    assert found == {
        "wrong %": 10,
        "withheld %": 20,
        "TN": 0,
        "FP": 1,
        "FN": 1,
        "TP": 0,
    }


@pytest.mark.slow
def test_the_quick_reproduction_prints_every_table(
    data_dir, tmp_path, capsys, monkeypatch
):
    offline = functools.partial(fetch_physionet2012, download_if_missing=False)
    monkeypatch.setattr(physionet, "fetch_physionet2012", offline)
    folders = [f"--data={data_dir}", f"--cache={tmp_path}", f"--output={tmp_path}"]
    physionet.main(["--quick", *folders])
    printed = capsys.readouterr().out
    assert printed.count("### ") == 11
    assert all(name in printed for name in [*physionet.VARIANTS, *physionet.TASKS])
    assert (tmp_path / "physionet_timeline.png").stat().st_size > 10_000

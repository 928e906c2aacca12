"""The saved file itself: writing it safely, and refusing what is not one."""

import errno
import io
import json
import os
import pickle
import stat
import zipfile

import numpy as np
import pytest
import safetensors.numpy
import skops.io
from safetensors import safe_open

from epiattn_sklearn import load, save
from epiattn_sklearn._io import container
from tests.common import assert_identical, loans, quick

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


@pytest.fixture
def epi(fitted):
    return fitted["EpiAttentionClassifier"]


@pytest.fixture
def content(epi, path):
    save(epi, path)
    return path.read_bytes()


def test_any_safetensors_reader_opens_it(content, path):
    with safe_open(path, framework="numpy") as file:
        text = file.metadata()["epiattn_sklearn"]
        importances = file.get_tensor("model/feature_importances_")
    document = json.loads(text, parse_constant=pytest.fail)
    assert document["model"]["value"]["name"] == "EpiAttentionClassifier"
    assert importances.shape == (5,)


def test_a_truncated_file(content, path):
    for size in np.geomspace(64, len(content) - 1, 25).astype(int):
        path.write_bytes(content[:size])
        with pytest.raises(ValueError, match=r"model\.safetensors.*truncated"):
            load(path)


def test_a_flipped_bit_never_changes_the_model(content, path, epi, rows):
    rng = np.random.default_rng(0)
    header = 8 + int.from_bytes(content[:8], "little")
    places = [*range(48), *rng.integers(header, size=250)]
    for place in [*places, *rng.integers(header, len(content), 30)]:
        flipped = bytearray(content)
        flipped[place] ^= 1 << int(rng.integers(8))
        path.write_bytes(flipped)
        try:
            loaded, message = load(path), None
        except ValueError as error:
            message = str(error)
        if message is None:
            # JSON spells some values in two ways, such as \u00f3 and \u00F3.
            assert place < header
            assert_identical(loaded, epi, rows)
        else:
            assert "damaged" in message or "Upgrade" in message


def test_foreign_files(epi, path):
    array = io.BytesIO()
    np.save(array, np.ones(3))
    foreign = [
        (b"", "is empty"),
        (b"debt,income\n1,2\n", "not a saved model"),
        (array.getvalue(), "not a saved model"),
        (pickle.dumps(epi), "pickle.load"),
        (skops.io.dumps(epi), "skops.io.load"),
        (safetensors.numpy.save({"w": np.ones(3)}), "not a saved model"),
        (safetensors.numpy.save({}, {"format": "pt"}), "not a saved model"),
    ]
    for content, message in foreign:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            load(path)


@posix
def test_a_folder_or_no_file(epi, tmp_path):
    with pytest.raises(IsADirectoryError):
        load(tmp_path)
    with pytest.raises(IsADirectoryError):
        save(epi, tmp_path)
    with pytest.raises(FileNotFoundError, match="absent"):
        load(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match="absent/model"):
        save(epi, tmp_path / "absent" / "model")
    assert not list(tmp_path.iterdir())


def test_a_newer_format(epi, path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(container, "FORMAT_VERSION", 99)
        later.setattr(container, "__version__", "7.0")
        save(epi, path)
    with pytest.raises(ValueError, match=r"format 99 by epiattn-sklearn 7\.0.*Upgrade"):
        load(path)


def test_only_listed_classes_are_built(content, path):
    description, arrays = container.read_file(path)
    description["value"]["name"] = "collections.OrderedDict"
    container.write_file(path, description, arrays)
    with pytest.raises(ValueError, match=r"cannot build.*OrderedDict.*upgrade"):
        load(path)


@pytest.mark.parametrize("step", ["fsync", "replace"])
@pytest.mark.parametrize(
    "failure", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()], ids=repr
)
def test_a_failed_save_leaves_the_older_file(
    step, failure, content, path, fitted, monkeypatch
):
    def fail(*args):
        raise failure

    with monkeypatch.context() as patch:
        patch.setattr(os, step, fail)
        with pytest.raises(type(failure)):
            save(fitted["SelectiveClassifier"], path)
    assert path.read_bytes() == content
    assert list(path.parent.iterdir()) == [path]


def test_a_model_too_large_to_load_is_not_saved(epi, path, monkeypatch):
    monkeypatch.setattr(container, "_MAX_DOCUMENT_BYTES", 1000)
    with pytest.raises(ValueError, match="limit is 1,000"):
        save(epi, path)
    assert not path.exists()


@posix
def test_permissions_are_those_of_an_ordinary_write(content, path, epi):
    ordinary = path.with_name("ordinary")
    ordinary.write_bytes(b"")
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o640)
    save(epi, path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


@posix
def test_a_link_is_followed_and_a_pipe_is_left_alone(epi, path):
    link, pipe = path.with_name("latest"), path.with_name("pipe")
    link.symlink_to(path)
    save(epi, link)
    assert link.is_symlink()
    assert path.is_file()
    os.mkfifo(pipe)
    with pytest.raises(ValueError, match="pipe"):
        save(epi, pipe)


def test_a_loaded_model_no_longer_needs_its_file(content, path, epi, rows):
    loaded = load(path)
    path.write_bytes(bytes(len(content)))
    assert_identical(loaded, epi, rows)


def test_what_the_docs_say_that_a_file_reveals(path):
    X, y, _ = loans(150)
    X = X.assign(name=[f"person {i}" for i in range(150)]).rename(index="id{}".format)
    X.loc["id0", "city"] = "Tromsoe"
    with pytest.warns(UserWarning, match="like an ID"):
        model = quick(early_stopping=False).fit(X, y)
    save(model, path)
    content, arrays = path.read_bytes(), safetensors.numpy.load_file(path)
    assert b"Tromsoe" in content
    assert X.debt.max().tobytes() not in content
    assert b"person" not in content
    assert b"id149" not in content
    assert [name for name, array in arrays.items() if 150 in array.shape] == []


def test_a_read_only_file_is_left_as_it_is(fitted, path):
    path.write_bytes(b"precious")
    path.chmod(0o444)
    link = path.with_name("link")
    link.symlink_to(path)
    for target in (path, link):
        with pytest.raises(PermissionError, match="read-only"):
            save(fitted["EpiAttentionClassifier"], target)
    assert path.read_bytes() == b"precious"
    assert sorted(path.parent.iterdir()) == [link, path]


def test_a_file_object_holds_the_same_bytes(content, epi, rows):
    stream = io.BytesIO()
    stream.write(b"before")
    save(epi, stream)
    assert stream.getvalue() == b"before" + content
    with pytest.raises(ValueError, match=r"file object is empty.*seek\(0\)"):
        load(stream)
    stream.seek(len(b"before"))
    assert_identical(load(stream), epi, rows)
    assert not stream.closed


def test_a_member_of_an_archive(path, epi, rows):
    with zipfile.ZipFile(path, "w") as archive, archive.open("model", "w") as member:
        save(epi, member)
    with zipfile.ZipFile(path) as archive, archive.open("model") as member:
        assert_identical(load(member), epi, rows)


def test_what_is_no_binary_file_object(content, path, epi):
    with open(path, encoding="utf-8") as text, pytest.raises(TypeError, match="'rb'"):
        load(text)
    with pytest.raises(TypeError, match="'wb'"):
        save(epi, io.StringIO())
    with pytest.raises(TypeError, match="binary file object, got NoneType"):
        save(epi, None)
    with pytest.raises(TypeError, match="BytesIO"):
        load(content)
    with pytest.raises(ValueError, match="file object is truncated"):
        load(io.BytesIO(content[:-1]))


@pytest.mark.parametrize("room", [None, 5000])
def test_a_raw_file_that_takes_some_bytes_gets_all_or_raises(model, room):
    class Slow(io.RawIOBase):
        taken = b""

        def writable(self):
            return True

        def write(self, content):
            size = min(len(content), 1000) if len(self.taken) != room else 0
            self.taken += content[:size]
            return size or None

    whole, slow = io.BytesIO(), Slow()
    save(model, whole)
    if room:
        with pytest.raises(OSError, match="took only 5,000 of"):
            save(model, slow)
    else:
        save(model, slow)
        assert slow.taken == whole.getvalue()

"""No change to a saved model makes `load` hang, crash, or raise anything but its own error."""

import json
import os
import random
import shutil
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import gpukm
from gpukm.errors import ModelFormatError
from gpukm.persistence import metadata, read_model, tables, write_model

MODELS = sorted((Path(__file__).parent / "saved_models").iterdir())
ROUNDS = int(os.environ.get("GPUKM_FUZZ_ROUNDS", 25))
ODD = None, -1, 0, 2**70, 0.5, "", "kl", [], [[1]], {}, {"$float": "x"}, {"$float": "nan"}, True
every_model = pytest.mark.parametrize("source", MODELS, ids=lambda path: path.name)


def open_and_use(folder):
    """A model that opens may still be nonsense, but must then fail as Python does."""
    with suppress(ModelFormatError):
        model = gpukm.load(folder).set_params(device="numpy")
        with suppress(ArithmeticError, LookupError, TypeError, ValueError, AssertionError):
            model.predict(np.full((3, model.n_features_in_), 0.5))
        return True
    return False


def scramble(content, rng):
    place = rng.randrange(len(content) - 1)
    flipped = bytes([content[place] ^ 1 << rng.randrange(8)])
    cuts = content[:place], content[:place] + content[place + 1 :]
    return rng.choice([*cuts, content[:place] + flipped + content[place + 1 :]])


def resign(folder, document):
    document["checksums"].pop("metadata", None)
    document["checksums"]["metadata"] = metadata._own_checksum(document)
    (folder / "metadata" / "part-00000.json").write_text(json.dumps(document))


@every_model
def test_damaged_bytes_are_refused(source, tmp_path):
    rng, folder = random.Random(source.name), shutil.copytree(source, tmp_path / "model")
    for _ in range(ROUNDS):
        file = rng.choice(sorted(folder.rglob("*.*")))
        file.write_bytes(scramble(whole := file.read_bytes(), rng))
        # Only another spelling of the same JSON can pass, such as 1E-10 for 1e-10.
        assert not open_and_use(folder) or json.loads(file.read_bytes()) == json.loads(whole)
        file.write_bytes(whole)


@every_model
@pytest.mark.filterwarnings("ignore")
def test_edits_with_fresh_checksums_open_or_are_refused(source, tmp_path):
    rng, folder = random.Random(source.name), shutil.copytree(source, tmp_path / "model")
    listing, refused = (source / "metadata" / "part-00000.json").read_text(), 0
    for _ in range(2 * ROUNDS):
        document = json.loads(listing)
        name = rng.choice([name for name in document["checksums"] if name != "metadata"])
        content = (source / name).read_bytes()
        if rng.random() < 0.3:
            document["checksums"][name] = metadata.checksum(content := scramble(content, rng))
        else:
            holder, key = document, rng.choice(["estimator", "params", "arrays", *["state"] * 5])
            while holder[key] and isinstance(holder[key], dict | list) and rng.random() < 0.9:
                holder = holder[key]
                key = rng.choice([*holder] if isinstance(holder, dict) else range(len(holder)))
            holder[key] = rng.choice(ODD)
        (folder / name).write_bytes(content)
        resign(folder, document)
        refused += not open_and_use(folder)
        shutil.copy(source / name, folder / name)
    assert refused > ROUNDS // 2


@every_model
def test_arrays_that_disagree_are_refused(source, tmp_path):
    for name, array in read_model(source).arrays.items():
        if not name.startswith("coreset"):  # No kernel reads these.
            (saved := read_model(source)).arrays[name] = array[:-1]
            write_model(tmp_path / name, saved)
            assert not open_and_use(tmp_path / name)
    assert open_and_use(source)


def test_a_tree_with_a_cycle_is_refused(tmp_path):
    saved = read_model(MODELS[0].with_name("bisecting_v1"))
    saved.arrays["children"][0] = 0
    write_model(tmp_path / "model", saved)
    with pytest.raises(ModelFormatError, match="children points outside"):
        gpukm.load(tmp_path / "model")


def test_a_small_file_of_very_many_values_is_refused_unread(tmp_path, monkeypatch):
    (saved := read_model(MODELS[0])).arrays["zeros"] = np.zeros(10**7, bool)
    write_model(tmp_path / "model", saved)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**7))
    with pytest.raises(ModelFormatError, match=r"320\.0 MB to read"):
        tables.read(next((tmp_path / "model" / "arrays" / "zeros").iterdir()).read_bytes())


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="this system has no named pipes")
def test_a_pipe_and_endless_nesting_are_refused(tmp_path):
    (file := tmp_path / "metadata" / "part-00000.json").parent.mkdir()
    file.write_text("[" * 10**5)
    assert not open_and_use(tmp_path)
    file.unlink()
    os.mkfifo(file)
    assert not open_and_use(tmp_path)

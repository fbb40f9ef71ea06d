"""What executors run, driven with Arrow batches and no PySpark."""

import contextlib
import multiprocessing
import socket
import threading
import time
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpukm
from gpukm import records
from gpukm.backends import selection
from gpukm.backends.reference import ReferenceBackend
from gpukm.models.kmeans import KMeansModel
from gpukm.models.parameters import checked
from gpukm.spark.engine import pieces, tasks
from gpukm.spark.engine.devices import Allowance, Seat
from gpukm.spark.engine.hub import Hub, TasksLostError
from gpukm.spark.engine.labelling import Labeller
from gpukm.spark.engine.link import Link
from gpukm.spark.engine.packing import Census, Reader
from gpukm.spark.engine.remote import RemoteDataset
from tests import emulator, probes, samples
from tests.fits import figures, run_python

JOB = selection.Job(rows=100, width=9, clusters=3, passes=1, itemsize=8)
SLEEP = probes.sleep.name


def lists(X):
    return pa.ListArray.from_arrays(np.arange(0, X.size + 1, X.shape[1], dtype="int32"), X.ravel())


def packed(partitions, chunk_bytes=100):
    """The chunks of each partition, and the census of all."""
    chunks, tallies = [], []
    for number, X in enumerate(partitions):
        batch = pa.record_batch({"partition": [number] * len(X), "values": lists(X)})
        *stream, last = tasks.pack(Reader(), chunk_bytes, Seat(number), [batch[:3], batch[3:]])
        chunks.append(stream)
        tallies.append(records.decode(last["note"][0].as_py()))
    return chunks, Census.of(tallies)


class OnHub(RemoteDataset):
    def __init__(self, hub, census, dtype):
        super().__init__(ReferenceBackend(), census, dtype, weighted=False)
        self.hub = hub

    def _ask(self, history, calls):
        return self.hub.ask(history, calls)

    subset = derive = None


@contextlib.contextmanager
def hub_of(seats, timeout):
    with contextlib.closing(Hub(seats, "127.0.0.1", "127.0.0.1", timeout)) as hub:
        yield hub


def serve(emulated, *arguments):
    with emulator.installed() if emulated else contextlib.nullcontext():
        list(tasks.serve(*arguments))


def serve_in_a_thread(hub):
    """Seat a task of ten rows."""
    [chunks], census = packed([np.ones((10, 2))])
    arguments = tasks.Briefing(census.offsets, JOB, Allowance("numpy")), hub.invitation, Seat(0)
    thread = threading.Thread(target=serve, args=(False, *arguments, chunks), daemon=True)
    thread.start()
    return thread


@pytest.mark.parametrize("name", ["squared_euclidean", "kl"])
def test_two_processes_share_one_gpu(cuda, name):
    X = samples.cloud(name, 400, 24, dtype="float32")
    expected = gpukm.GeneralizedKMeans(
        5, divergence=name, max_iter=4, random_state=0, device="numpy"
    )
    chunks, census = packed(np.split(X, [90, 100, 350]), 4096)
    briefing = tasks.Briefing(census.offsets, replace(JOB, width=24), Allowance(gpu_share=0.25))
    emulated = bool(emulator.installed_machines)
    with hub_of(2, 180) as hub, np.errstate(all="ignore"):
        workers = [
            multiprocessing.get_context("spawn").Process(
                target=serve,
                args=(
                    emulated,
                    briefing,
                    hub.invitation,
                    Seat(n, ("0",)),
                    chunks[n] + chunks[n + 2],
                ),
            )
            for n in range(2)
        ]
        for worker in workers:
            worker.start()
        dataset = OnHub(hub, census, X.dtype)
        model = KMeansModel.fit(dataset, checked(expected))
    for worker in workers:
        worker.join(30)
    assert [worker.exitcode for worker in workers] == [0, 0]
    assert dataset.tasks == {("cuda:0", "cuda"): 2}
    np.testing.assert_array_equal(model.centres, expected.fit(X).cluster_centers_, strict=True)
    for figure, value in figures(expected.summary_).items():
        assert getattr(model.summary, figure) == (
            value if isinstance(value, str) else pytest.approx(value, rel=1e-9)
        )

    labeller = Labeller(model, ("values",), {"labels": "int32"}, False, Allowance("cuda"))
    X[7, 0], labels = np.nan, expected.labels_.tolist()
    found = labeller(Seat(0, ("0",)), lists(X)).field("labels")
    assert found.to_pylist() == [*labels[:7], None, *labels[8:]]


def test_it_imports_without_pyspark_or_scikit_learn():
    script = """
        import sys
        import gpukm.models.kmeans, gpukm.spark.engine.labelling, gpukm.spark.engine.tasks
        print({"pyspark", "sklearn"} & set(sys.modules))
    """
    assert run_python(script) == "set()"


@given(st.integers(1, 300), st.integers(1, 40), st.integers(1, 9), st.booleans())
def test_a_stream_gives_its_rows_back_however_it_is_batched(chunk_bytes, batch_rows, width, whole):
    X = samples.counts(20, width) if whole else samples.cloud(n=20, d=width)
    chunks, _ = packed([X[:11], X[11:]], chunk_bytes)
    table = pa.Table.from_batches(chunks[1] + chunks[0]).combine_chunks()
    second, first = pieces.from_chunks(table.to_batches(batch_rows))
    np.testing.assert_array_equal(np.concatenate([first.values, second.values]), X)
    assert first.values.dtype == ("float32" if whole else "float64")


def test_a_checksum_follows_the_rows_of_a_partition_but_not_their_order():
    X = samples.cloud(n=10)
    sums = [packed([A, B])[1].checksum for A, B in [(X, 2 * X), (X[::-1], 2 * X), (2 * X, X)]]
    assert sums[0] == sums[1] != sums[2]


def test_a_connection_without_the_key_is_turned_away():
    with hub_of(1, 30) as hub, socket.create_connection(("127.0.0.1", hub.invitation.port)):
        with pytest.raises(ConnectionRefusedError):
            Link.to_driver(replace(hub.invitation, key=b"another fit's"), 0)
        with socket.create_connection(("127.0.0.1", hub.invitation.port), 10) as stranger:
            stranger.sendall(bytes(72))  # As long as an introduction, but with no proof in it.
            assert len(stranger.makefile("rb").read()) == 72  # A proof, and then the end.
        serve_in_a_thread(hub)  # Neither they, nor the one that says nothing, took its seat.
        assert hub.ask((), ((SLEEP, 1, (0,)),)).result == 10


def test_a_twin_waits_and_both_leave_with_the_hub():
    with hub_of(1, 30) as hub:
        threads = [serve_in_a_thread(hub), serve_in_a_thread(hub)]
        assert [hub.ask((), ((SLEEP, n, (0.1,)),)).rows for n in range(3)] == [10] * 3
        assert all(thread.is_alive() for thread in threads)
    for thread in threads:
        thread.join(10)
        assert not thread.is_alive()


def test_a_pulse_lets_either_side_take_longer_than_the_deadline():
    with hub_of(1, 2) as hub:
        serve_in_a_thread(hub)
        assert hub.ask((), ((SLEEP, 1, (2.5,)),)).result == 10
        time.sleep(2.5)
        assert hub.ask((), ((SLEEP, 2, (0,)),)).result == 10


def test_a_seat_that_stays_empty_meets_a_deadline():
    with hub_of(1, 0.3) as hub, pytest.raises(TasksLostError, match="no free slot"):
        hub.ask((), ((SLEEP, 1, (0,)),))


def test_a_gpu_is_found_by_index_by_uuid_or_among_the_visible(monkeypatch):
    if not emulator.available():
        pytest.skip("the emulator needs g++")
    from gpukm.backends.cuda.discovery import find_cards

    def device(address):
        return Allowance(gpu_share=0.5).station(Seat(0, (address,)), JOB)

    with emulator.installed(cards=3, memory=2**30):
        assert device("2").backend.device == device(find_cards()[2].uuid).backend.device == "cuda:2"
        assert 2**28 < device("2").room <= 2**29
        assert Allowance().station(Seat(0), replace(JOB, passes=10**9)).backend.device == "cpu"
        assert (device("7").backend.device, "no GPU 7" in device("7").remark) == ("cpu", True)
        with pytest.raises(gpukm.DeviceError, match="gave this task no GPU"):
            Allowance("cuda").station(Seat(0), JOB)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
        assert device("7").backend.device == "cuda:1"
        monkeypatch.undo()

import h5py
import numpy as np
import pytest
from distributed import Client, LocalCluster
from scipy import ndimage

from beamline_analysis import InputError, analyze
from beamline_analysis.dask_runner import dask_runner
from beamline_analysis.engine import blocks
from beamline_analysis.formats import open_stack
from support import toy


@pytest.fixture
def stacks(tmp_path, monkeypatch):
    """The result for a drifting stack in memory, and that stack on disk, cut into many blocks."""
    stack = toy.fluorescence(toy.weights((96, 70)))
    stack.data[7:] = ndimage.shift(stack.data[7:], (0, 3, -2), order=0, mode="nearest")
    with h5py.File(tmp_path / "stack.h5", "w") as file:
        file["data"] = stack.data
    expected = analyze(stack, toy.library())
    assert np.abs(expected.shift_px).max() > 2
    monkeypatch.setattr(blocks, "_BLOCK_PIXELS", 1)
    monkeypatch.setattr(blocks, "_BLOCK_READINGS", 1)
    on_disk = open_stack(tmp_path / "stack.h5", stack.energy_ev)
    return expected, type(stack)(on_disk.energy_ev, on_disk.data, signal="fluorescence")


def assert_equal_results(result, expected):
    np.testing.assert_array_equal(np.array(result.images), np.array(expected.images))
    np.testing.assert_allclose(result.lcf.weights, expected.lcf.weights, atol=1e-3)
    np.testing.assert_array_equal(result.lcf.dominant, expected.lcf.dominant)
    np.testing.assert_allclose(result.nnma.maps, expected.nnma.maps, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(result.nnma.spectra, expected.nnma.spectra, rtol=1e-4, atol=1e-4)


def test_a_stack_on_disk_gives_the_in_memory_result(stacks):
    expected, on_disk = stacks
    assert_equal_results(analyze(on_disk, toy.library()), expected)


def test_a_cluster_gives_the_in_memory_result_although_it_loses_a_worker(stacks):
    expected, on_disk = stacks
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(**options) as cluster,
        Client(cluster) as client,
        dask_runner(cluster.scheduler_address) as runner,
    ):
        killed = []

        def losing_a_worker(parts, jobs, take):
            def take_and_kill(number, results):
                take(number, results)
                if not killed:
                    killed.append(cluster.workers[0].process.process._process)
                    killed[0].kill()

            runner(parts, jobs, take_and_kill)

        before = set(client.nthreads())
        assert_equal_results(analyze(on_disk, toy.library(), runner=losing_a_worker), expected)
        assert killed
        assert before - set(client.nthreads())


def test_a_cluster_that_cannot_do_the_work_says_why(monkeypatch, caplog, tmp_path):
    def read_a_missing_file(block):
        open_stack(tmp_path / "elsewhere.h5")

    options = {"n_workers": 0, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(processes=False, protocol="tcp", **options) as cluster:
        with dask_runner(cluster.scheduler_address) as runner:
            assert "no worker yet" in caplog.text
            cluster.scale(1)
            with pytest.raises(InputError, match=r"on a Dask worker, .*elsewhere.h5: no such file"):
                runner([blocks.Block(slice(1), slice(1), 1)], {"job": read_a_missing_file}, print)
        monkeypatch.setattr("beamline_analysis.dask_runner._PACKAGE", "not_installed")
        with pytest.raises(InputError, match="lacks beamline-plugin"), dask_runner(cluster.scheduler_address):
            pass


def test_a_wrong_address_is_a_clear_error():
    with pytest.raises(InputError, match="no Dask scheduler answers"), dask_runner("nonsense://127.0.0.1:1"):
        pass

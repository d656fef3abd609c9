"""The calls of spdk-csi's controller, in its order, with its parameters and the words that it looks for."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import Export, MiB, RpcError, free_port
from support.http_rpc import HttpRpc
from support.pools import create_pool


class Controller:
    def __init__(self, call):
        self.call = call
        self.address = {"trtype": "TCP", "adrfam": "IPv4", "traddr": "127.0.0.1", "trsvcid": str(free_port())}

    def attempt(self, tolerated, method, **params):
        """None after an error with those words."""
        try:
            return self.call(method, **params)
        except RpcError as error:
            assert tolerated.lower() in error.message.lower()
            return None

    def find(self, name):
        found = self.attempt("No such device", "bdev_get_bdevs", name=name)
        return found and found[0]

    def store_of(self, volume):
        wanted = self.find(volume)["driver_specific"]["lvol"]["lvol_store_uuid"]
        return next(store["name"] for store in self.call("bdev_lvol_get_lvstores") if store["uuid"] == wanted)

    def free_bytes(self):
        (store,) = self.call("bdev_lvol_get_lvstores")
        assert store["free_clusters"] <= store["total_data_clusters"]
        return store["free_clusters"] * store["cluster_size"]

    def make(self, store, name, method, **params):
        """Kubernetes repeats requests, so what exists already is taken."""
        existing = self.find(f"{store}/{name}")
        return existing["uuid"] if existing else self.call(method, **params)

    def create(self, name, size):
        params = {"lvol_name": name, "size": size, "lvs_name": "tank", "clear_method": "unmap"}
        return self.make("tank", name, "bdev_lvol_create", **params, thin_provision=True)

    def snapshot(self, volume, name):
        return self.make(
            self.store_of(volume), name, "bdev_lvol_snapshot", lvol_name=volume, snapshot_name=name
        )

    def clone(self, snapshot, name):
        return self.make(
            self.store_of(snapshot), name, "bdev_lvol_clone", clone_name=name, snapshot_name=snapshot
        )

    def is_published(self, nqn):
        listeners = self.attempt("Invalid parameters", "nvmf_subsystem_get_listeners", nqn=nqn)
        return self.address in [listener["address"] for listener in listeners or []]

    def publish(self, volume):
        nqn = f"nqn.2020-04.io.spdk.csi:uuid:{volume}"
        if not self.is_published(nqn):
            self.attempt("already exists", "nvmf_create_transport", trtype="TCP")
            names = {"serial_number": "spdkcsi-sn", "model_number": volume}
            self.call("nvmf_create_subsystem", nqn=nqn, allow_any_host=True, **names)
            assert self.call("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": volume}) == 1
            self.call("nvmf_subsystem_add_listener", nqn=nqn, listen_address=self.address)
        return Export(nqn, "127.0.0.1", int(self.address["trsvcid"]))

    def delete(self, volume):
        nqn = f"nqn.2020-04.io.spdk.csi:uuid:{volume}"
        if self.find(volume) and self.is_published(nqn):
            (subsystem,) = [each for each in self.call("nvmf_get_subsystems") if each["nqn"] == nqn]
            (nsid,) = [each["nsid"] for each in subsystem["namespaces"] if each["bdev_name"] == volume]
            self.call("nvmf_subsystem_remove_ns", nqn=nqn, nsid=nsid)
            self.call("nvmf_delete_subsystem", nqn=nqn)
        self.attempt("No such device", "bdev_lvol_delete", name=volume)


@pytest.fixture
def web(tmp_path):
    return HttpRpc(tmp_path)


@pytest.fixture
def target(make_target, web, tmp_path):
    target = make_target(*web.flags, "--state-dir", tmp_path / "state")
    create_pool(target)
    return target


def test_a_volume_is_made_published_snapshotted_cloned_and_deleted_and_each_step_may_repeat(
    target, web, connect
):
    csi = Controller(web)
    empty, data = csi.free_bytes(), os.urandom(512)
    volume = csi.create("pvc-1", 64 * MiB)
    described = csi.find(volume)
    assert described["block_size"] * described["num_blocks"] == 64 * MiB
    assert csi.create("pvc-1", 64 * MiB) == volume and csi.publish(volume) == csi.publish(volume)
    host = connect(csi.publish(volume))
    # A node finds its disk by the model number.
    assert host.controller.mn.rstrip() == volume.encode()
    host.io.write(3, data)
    snapshot = csi.snapshot(volume, "snapshot-1")
    assert csi.snapshot(volume, "snapshot-1") == snapshot
    host.io.write(3, bytes(512))
    clone = csi.clone(snapshot, "pvc-2")
    csi.publish(clone)

    target.kill()
    target.start()
    assert csi.clone(snapshot, "pvc-2") == clone
    csi.delete(volume)
    csi.delete(snapshot)
    assert connect(csi.publish(clone)).io.read(3) == data
    for each in (clone, clone, volume):
        csi.delete(each)
    assert target.rpc("bdev_lvol_get_lvols") == [] and csi.free_bytes() == empty


def test_its_workers_run_side_by_side(target, web):
    csi = Controller(web)

    def live(number):
        volume = csi.create(f"pvc-{number}", 8 * MiB)
        csi.publish(volume)
        snapshot = csi.snapshot(volume, f"snapshot-{number}")
        clone = csi.clone(snapshot, f"clone-{number}")
        for each in (clone, snapshot, volume):
            csi.delete(each)
        return volume

    with ThreadPoolExecutor(8) as workers:
        assert len(set(workers.map(live, range(16)))) == 16
    assert target.rpc("bdev_lvol_get_lvols") == [] and len(target.rpc("nvmf_get_subsystems")) == 1

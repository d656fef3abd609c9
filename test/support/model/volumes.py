"""The model check with a volume as namespace 1. Its snapshots come and go between the other faults."""

import itertools
import time

from support.backends import latencies
from support.model import faults
from support.model.check import Check
from support.model.system import Site
from support.process import wait_until
from support.rpc import RpcClient
from support.units import KiB, MiB

VOLUME = "pool/disk"
MOST_SNAPSHOTS = 4
CALLS_BETWEEN_FAULTS = 1 / 3


class VolumeSite(Site):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._numbers = itertools.count()

    def _make_disk(self, nsid, kind, size, block_size):
        if nsid != 1:
            super()._make_disk(nsid, kind, size, block_size)
            return
        # Deleted snapshots keep their space for a while, and no write may find the store full.
        room = 8 * MOST_SNAPSHOTS * size + 4 * MiB
        self.target.create_bdev(kind, room, block_size, name="disk1", **self._make_file(nsid, room))
        self.target.rpc("bdev_lvol_create_lvstore", bdev_name="disk1", lvs_name="pool", cluster_sz=64 * KiB)
        self.target.rpc("bdev_lvol_create", lvs_name="pool", lvol_name="disk", size=size, thin_provision=True)
        self.target.rpc("bdev_delay_create", base_bdev_name=VOLUME, name="slow1", **latencies())
        self.target.rpc("bdev_error_create", base_name="slow1")

    def volumes(self):
        """By alias. After a restart this waits for the store."""
        listed = wait_until(lambda: self.target.rpc("bdev_lvol_get_lvols"), "the store to be loaded")
        return {each["alias"]: each for each in listed}

    def choose_call(self, rng):
        """A method and its parameters. None changes what the hosts read."""
        choice, pick = rng.random(), rng.random()
        volumes = self.volumes()
        snapshots = [alias for alias in volumes if alias != VOLUME]
        if snapshots and (choice < 0.3 or len(snapshots) >= MOST_SNAPSHOTS):
            return "bdev_lvol_delete", {"name": snapshots[int(pick * len(snapshots))], "force": True}
        if volumes[VOLUME]["is_clone"] and choice < 0.5:
            return f"bdev_lvol_{'inflate' if pick < 0.5 else 'decouple_parent'}", {"name": VOLUME}
        return "bdev_lvol_snapshot", {"lvol_name": VOLUME, "snapshot_name": f"s{next(self._numbers)}"}

    def check_store(self):
        """With the hosts at rest, the copies end. Without snapshots, only the volume takes space."""

        def store():
            return self.target.rpc("bdev_lvol_get_lvstores")[0]

        def has_leaked_nothing():
            info, volume = store(), self.volumes()[VOLUME]
            return info["total_data_clusters"] - info["free_clusters"] == volume["num_allocated_clusters"]

        volumes = self.volumes()
        assert not any(each["is_damaged"] for each in volumes.values()), volumes
        wait_until(lambda: not store()["num_copying_volumes"], "the background copies to end")
        if len(volumes) > MOST_SNAPSHOTS:
            for alias in sorted(volumes.keys() - {VOLUME}):
                self.target.rpc("bdev_lvol_delete", name=alias, force=True)
            wait_until(has_leaked_nothing, "the snapshots' space to be free")
            self.struck["space_audits"] += 1


def change_volume(site, rng, _):
    method, params = site.choose_call(rng)
    site.target.rpc(method, **params)
    site.struck[method] += 1
    yield 0


def kill_in_change(site, rng, which):
    """Within milliseconds of the call, so before, in or after its commit."""
    method, params = site.choose_call(rng)
    with RpcClient(site.target.socket) as client:
        client.send(method, **params)
        time.sleep(rng.choice([0.001, 0.01]) * rng.random())
        yield from faults.kill_target(site, rng, which)


class VolumeCheck(Check):
    site_class = VolumeSite
    fault_resources = Check.fault_resources | dict.fromkeys([change_volume, kill_in_change], "process")

    def _round(self, deals, *arguments, **options):
        """A call on the volume comes before each end of the target, and before some other faults."""
        mixed = []
        for fault, site in deals:
            if fault in faults.END_THE_TARGET or self._rng.random() < CALLS_BETWEEN_FAULTS:
                mixed.append((change_volume, site))
            is_in_change = fault is faults.kill_target and self._rng.random() < 0.5
            mixed.append((kill_in_change if is_in_change else fault, site))
        super()._round(mixed, *arguments, **options)

    def _audit(self):
        super()._audit()
        for site in self.sites:
            site.check_store()

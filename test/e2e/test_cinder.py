"""OpenStack Cinder's own SPDK driver manages volumes through the HTTP port, configured as the manual says."""

import json
import os
import subprocess
import uuid

import pytest

from support import ROOT, Export, free_port, wait_until
from support.http_rpc import HttpRpc
from support.manual import PAGES
from support.paths import CACHE
from support.pools import create_pool, listed

PYTHON = CACHE / "cinder/bin/python"
GiB = 1 << 30

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(not PYTHON.exists(), reason="scripts/test --full installs Cinder"),
]


@pytest.fixture(params=["https", "http"])
def web(request, tmp_path):
    return HttpRpc(tmp_path, secure=request.param == "https", password="PASSWORD")


@pytest.fixture
def target(make_target, web, tmp_path):
    target = make_target(*web.flags, "--state-dir", tmp_path / "state")
    create_pool(target, size="16G")
    target.create_transport()
    return target


@pytest.fixture
def cinder(target, web, tmp_path):
    (config,) = PAGES["orchestrators.md"].blocks("ini")
    config = config.replace("192.0.2.1", "127.0.0.1").replace("8000", str(web.port))
    config = config.replace("4420", str(free_port())).replace("https", "https" if web.certificate else "http")
    (tmp_path / "cinder.conf").write_text(config)
    environment = os.environ | {"REQUESTS_CA_BUNDLE": str(web.certificate or ""), "no_proxy": "*"}
    command = [PYTHON, "-I", ROOT / "test/support/cinder_driver.py", tmp_path / "cinder.conf"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as driver:

        def call(*words):
            print(json.dumps(words), file=driver.stdin, flush=True)
            answer = driver.stdout.readline()
            assert answer, f"Cinder's {words[0]} has failed; see its traceback"
            return json.loads(answer)

        yield call


def new_volume(size):
    return {"id": str(uuid.uuid4()), "size": size}


def test_cinder_creates_exports_snapshots_clones_extends_and_deletes(target, cinder, connect):
    def attach(volume):
        """Returns a function that reads a block, and one that writes it."""
        location = cinder("create_export", "context", volume, None)["provider_location"]
        way = cinder("initialize_connection", volume | {"provider_location": location}, None)["data"]
        nsid = int(way["ns_id"])
        io = connect(Export(way["nqn"], way["target_portal"], int(way["target_port"]), nsid=nsid)).io
        return lambda lba: io.read(lba, 8, nsid), lambda lba, data: io.write(lba, data, nsid)

    def free():
        (pool,) = cinder("get_volume_stats", True)["pools"]
        return pool["free_capacity_gb"]

    cinder("do_setup", "context")
    cinder("check_for_setup_error")
    empty = free()
    first, old, new = new_volume(1), os.urandom(4096), os.urandom(4096)
    cinder("create_volume", first)
    assert 15 < empty <= 16 and free() == empty - 1
    read, write = attach(first)
    write(8, old)

    snapshot = {"id": str(uuid.uuid4()), "volume": first}
    cinder("create_snapshot", snapshot)
    write(8, new)
    restored, cloned = new_volume(2), new_volume(3)
    cinder("create_volume_from_snapshot", restored, snapshot)
    cinder("create_cloned_volume", cloned, first)
    cinder("delete_snapshot", snapshot)
    cinder("extend_volume", first, 2)
    write(GiB // 512, old)
    assert (read(8), read(GiB // 512)) == (new, old)

    target.kill()
    target.start()
    sizes = {row["volume"]: row["size"] // GiB for row in listed(target, "volume").values()}
    assert sizes == {
        f"tank/volume-{each['id']}": size for each, size in ((first, 2), (restored, 2), (cloned, 3))
    }
    for volume, data in ((first, new), (restored, old), (cloned, new)):
        read, _ = attach(volume)
        assert (read(0), read(8)) == (bytes(4096), data)
    for volume in (first, restored, cloned):
        cinder("remove_export", "context", volume)
        cinder("delete_volume", volume)
    assert listed(target, "volume") == {} and len(target.rpc("nvmf_get_subsystems")) == 1
    wait_until(lambda: free() == empty, "all space to come back")

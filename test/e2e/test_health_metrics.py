"""Each metric that an alert rests on moves with its own cause, and with no other."""

import time
from errno import EKEYREJECTED

import pytest

from support import MiB, run, wait_until
from support.http_rpc import HttpRpc, basic
from support.hung import HungStorage, needs_mounts
from support.initiator import fails
from support.keys import HOST_NQN, Key, admit
from support.metrics import Metrics
from support.raw.dhchap import Refused, Transaction
from support.raw.guards import knock
from support.tls import secure_export, tls_key

EVENTS = {
    "refused": "heddle_refusals_total",
    "orderly": 'heddle_disconnects_total{cause="orderly"}',
    "lost": 'heddle_disconnects_total{cause="lost"}',
} | {name: f'heddle_authentication_failures_total{{method="{name}"}}' for name in ("dhchap", "tls", "http")}


@pytest.fixture
def metrics():
    return Metrics()


def test_refusals_failed_authentications_and_disconnects_are_told_apart(
    make_target, metrics, connect, initiator, cleanup, tmp_path
):
    web = HttpRpc(tmp_path)
    target = make_target(*metrics.flags, *web.flags)
    expected = dict.fromkeys(EVENTS, 0)

    def counts(*names):
        for name in names:
            expected[name] += 1
        wait_until(lambda: all(metrics()[EVENTS[name]] >= expected[name] for name in names), str(names))
        assert {name: metrics()[series] for name, series in EVENTS.items()} == expected

    counts()
    with pytest.raises(AssertionError, match="INVALID_HOST"):
        connect(target.export(allow_any_host=False))
    counts("refused")
    export = target.export()
    connect(export, discovery=True).admin.close()
    connect(export).admin.close()
    counts("lost")
    connect(export)
    target.rpc("nvmf_delete_subsystem", nqn=export.nqn)
    counts("orderly")

    keyed = admit(target, target.export(), dhchap_key=Key(tmp_path))
    with pytest.raises(Refused):
        Transaction(knock(cleanup, keyed), HOST_NQN, Key(tmp_path)).run()
    counts("dhchap", "refused")
    knock(cleanup, keyed).close()
    counts("dhchap")
    with fails(EKEYREJECTED):
        initiator.connect(
            secure_export(target, psk=tls_key(tmp_path)), host_nqn=HOST_NQN, psk=tls_key(tmp_path).text
        )
    expected["tls"] = metrics()[EVENTS["tls"]]
    assert expected["tls"] >= 1
    web.post("{}", basic(password="wrong"))
    counts("http")


def test_version_start_size_faults_and_pending_objects(make_target, metrics, connect, tmp_path):
    before = int(time.time())
    target = make_target(*metrics.flags, "--state-dir", tmp_path / "state")
    export = target.export("aio", size=4 * MiB, bdev={"name": "disk"})
    version = target.ctl("--version").stdout.split()[-1]
    found = metrics()
    assert found[f'heddle_build_info{{version="{version}"}}'] == 1
    assert before <= found["heddle_start_time_seconds"] <= time.time()
    assert found['heddle_bdev_size_bytes{bdev="disk"}'] == 4 * MiB
    assert found['heddle_bdev_failing{bdev="disk"}'] == found["heddle_pending_objects"] == 0

    io = connect(export).io
    export.path.unlink()
    io.wait(io.submit_write(0, bytes(512)), status=None)
    wait_until(lambda: metrics()['heddle_bdev_failing{bdev="disk"}'] == 1, "the fault")
    target.stop()
    target.start()
    assert metrics()["heddle_pending_objects"] == len(target.rpc("heddle_get_pending")) > 0


def test_space_agrees_with_stat_and_df(make_target, metrics, connect):
    target = make_target(*metrics.flags)
    export, other = (target.export("aio", bdev={"name": name}) for name in ("disk", "other"))
    target.create_bdev("null")
    connect(export).io.write(0, b"x" * 65536)
    mount_point, size = run("df", "-B1", "--output=target,size", export.path).stdout.split()[-2:]
    disk, empty = target.rpc("heddle_get_space")
    assert disk["allocated_bytes"] == export.path.stat().st_blocks * 512 > empty["allocated_bytes"]
    assert (disk["file_system"], disk["file_system_bytes"], disk["is_stale"]) == (
        mount_point,
        int(size),
        False,
    )
    assert 0 < disk["file_system_free_bytes"] < int(size)
    assert metrics()['heddle_bdev_allocated_bytes{bdev="disk"}'] == disk["allocated_bytes"]
    assert metrics.text().count(f'heddle_file_system_size_bytes{{file_system="{mount_point}"}} {size}\n') == 1
    target.rpc("bdev_aio_delete", name=other.bdev)
    assert [row["bdev"] for row in target.rpc("heddle_get_space")] == ["disk"]


@needs_mounts
def test_a_hung_file_system_holds_up_neither_the_space_of_others_nor_a_scrape(make_target, metrics, tmp_path):
    with HungStorage("fuse", tmp_path) as storage:
        target = make_target(*metrics.flags)
        target.create_bdev("aio", path=storage.create(), name="hung")
        target.create_bdev("aio", name="well")
        with storage.hung():

            def only_the_hung_is_stale():
                return [row["is_stale"] for row in target.rpc("heddle_get_space")] == [True, False]

            wait_until(only_the_hung_is_stale, "the other file to be measured")
            assert 'heddle_bdev_allocated_bytes{bdev="well"}' in metrics()
        wait_until(lambda: not target.rpc("heddle_get_space")[0]["is_stale"], "it to answer")
        target.stop()

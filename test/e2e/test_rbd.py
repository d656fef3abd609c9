"""The rbd module on a real Ceph cluster, with one gateway and with two."""

import json
import os
import random
import re
import select
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from errno import EACCES, EBUSY, EEXIST, EINVAL, EIO, ENODEV, ENOENT, EPERM, EROFS, ETIMEDOUT
from pathlib import Path

import pytest

from support import NVMF_TGT, KiB, MiB, RpcClient, RpcError, ceph, free_port, run, spdk_rpc, wait_until
from support.backends import put_in_backend, statistics
from support.ceph import MODULE, POOL, USER, create_bdev
from support.control import read_journal
from support.fio import VERIFY_ON, Fio, attach
from support.promises import devices
from support.promises.state import HERE
from support.raw import Io, Load, Status, command, nvme, reservations

pytestmark = [
    pytest.mark.skipif(bool(ceph.missing()), reason=str(ceph.missing())),
    pytest.mark.xdist_group("ceph"),
]

NQN = "nqn.2016-06.io.spdk:ceph"
OBJECT = 4 * MiB
DEFAULT_FEATURES = "layering,exclusive-lock,object-map,fast-diff,deep-flatten"
INTERNAL_PATH_ERROR = 0x300


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ceph.Cluster(tmp_path_factory.mktemp("ceph")) as running:
        yield running


@pytest.fixture
def make_gateway(make_target, cluster, tmp_path_factory):
    def make(register=True, **options):
        state = tmp_path_factory.mktemp("state")
        gateway = make_target("--module", MODULE, "--state-dir", state, env=cluster.environment, **options)
        gateway.state = state
        if register:
            cluster.register(gateway)
        return gateway

    return make


@pytest.fixture
def gateway(make_gateway):
    return make_gateway()


def serve(gateway, image, number=0, **params):
    """As the gateway of that number: all have one NQN and serial number, and controller IDs of their own."""
    gateway.create_transport(min_kato=1000)
    identifiers = {"min_cntlid": 1000 * number + 1, "max_cntlid": 1000 * number + 1000}
    bdev = create_bdev(gateway, image, **params)
    return gateway.export_bdev(bdev, nqn=NQN, serial_number="CEPH1", **identifiers)


@pytest.fixture
def serve_twice(make_gateway):
    def make(image):
        gateways = [make_gateway(), make_gateway()]
        return gateways, [serve(gateway, image, number) for number, gateway in enumerate(gateways)]

    return make


def refusal(function, *arguments, **params):
    with pytest.raises(RpcError) as caught:
        function(*arguments, **params)
    return -caught.value.code, caught.value.message


def swap(io, lba, expected, new):
    """A fused Compare and Write. Returns the status of the Compare."""
    compare, write = io.submit_pair(lba, expected, new)
    status = io.wait(compare, status=None).status
    assert (io.wait(write, status=None).status == Status.SUCCESS) == (status == Status.SUCCESS)
    return status


def change_at_random(io, model, generator, block_size=512):
    """One write, Write Zeroes or Deallocate near the edge of an object. Returns its range."""
    count = generator.choice((1, 3, 8, 25, 128 * KiB // block_size))
    lba = generator.choice((1, 2)) * OBJECT // block_size + generator.randint(-150, 50)
    kind = generator.choice(("write", "write", "zeroes", "deallocate"))
    data = generator.randbytes(count * block_size) if kind == "write" else bytes(count * block_size)
    if kind == "write":
        io.write(lba, data)
    elif kind == "zeroes":
        io.execute(nvme.blocks(Io.WRITE_ZEROES, lba, count, flags=generator.choice((0, nvme.DEALLOCATE))))
    else:
        io.execute(*nvme.deallocate([(lba, count)]))
    model[lba * block_size : (lba + count) * block_size] = data
    return lba, data


def test_the_daemon_does_not_link_ceph():
    needed = run("ldd", NVMF_TGT).stdout
    assert "libc.so" in needed and not any(name in needed for name in ("rbd", "rados", "ceph"))


@pytest.mark.parametrize("block_size", [512, pytest.param(4096, marks=pytest.mark.full)])
def test_what_hosts_write_is_what_rbd_exports(cluster, make_gateway, connect, block_size):
    image = cluster.create_image()
    host = connect(serve(make_gateway(cores=2), image, block_size=block_size))
    queues, model, generator = [host.add_queue(), host.add_queue()], bytearray(16 * MiB), random.Random(1)
    assert host.namespace().dlfeat & 7 == 1
    for step in range(200):
        lba, data = change_at_random(queues[step % 2], model, generator, block_size)
        assert queues[1 - step % 2].read(lba, len(data) // block_size) == data
    host.io.execute(command(Io.FLUSH, 1))
    assert cluster.export(image) == model

    host.io.execute(*nvme.deallocate([(0, 16 * MiB // block_size)]))
    assert json.loads(cluster.rbd("diff", image, "--format", "json")) == []


@pytest.mark.parametrize("features", ["layering", pytest.param(DEFAULT_FEATURES, marks=pytest.mark.full)])
def test_two_gateways_present_one_disk(cluster, serve_twice, connect, features):
    image = cluster.create_image(features=features)
    gateways, exports = serve_twice(image)
    hosts = [connect(export) for export in exports]
    assert hosts[0].descriptors() == hosts[1].descriptors() and hosts[0].cntlid != hosts[1].cntlid
    assert hosts[0].identify(0x00, 1) == hosts[1].identify(0x00, 1)
    assert ("exclusive-lock" in gateways[0].log) == ("exclusive-lock" in features)
    gateways[0].rpc("nvmf_discovery_add_referral", address=exports[1].listen_address)
    entries = connect(exports[0], discovery=True).discovery_entries()
    assert {int(entry.trsvcid) for entry in entries} == {export.port for export in exports}

    model, generator = bytearray(16 * MiB), random.Random(2)
    for step in range(60):
        lba, data = change_at_random(hosts[step % 2].io, model, generator)
        assert hosts[1 - step % 2].io.read(lba, len(data) // 512) == data
    assert cluster.export(image) == model


def test_identifiers_follow_the_image_and_not_its_name(cluster, gateway):
    def uuid_of(image):
        (bdev,) = gateway.rpc("bdev_get_bdevs", name=create_bdev(gateway, image))
        gateway.rpc("bdev_rbd_delete", name=bdev["name"])
        return bdev["uuid"]

    image = cluster.create_image()
    first = uuid_of(image)
    cluster.rbd("rename", image, "renamed")
    assert uuid_of("renamed") == first
    cluster.rbd("rm", "renamed")
    cluster.rbd("create", "renamed", "--size", "16M")
    assert uuid_of("renamed") != first


@pytest.mark.parametrize("steps", [50, pytest.param(250, marks=pytest.mark.full)])
def test_a_counter_swapped_through_both_gateways_loses_nothing(cluster, serve_twice, connect, steps):
    image = cluster.create_image()
    _, exports = serve_twice(image)

    def count(io):
        done = lost_races = 0
        while done < steps:
            old = io.read(7)
            status = swap(io, 7, old, (int.from_bytes(old, "little") + 1).to_bytes(512, "little"))
            assert status in (Status.SUCCESS, Status.COMPARE_FAILURE)
            done += status == Status.SUCCESS
            lost_races += status != Status.SUCCESS
        return lost_races

    with ThreadPoolExecutor() as pool:
        assert sum(pool.map(count, [connect(export).io for export in exports * 2])) > 0
    assert int.from_bytes(cluster.export(image)[7 * 512 : 8 * 512], "little") == 4 * steps


@pytest.mark.full
def test_compare_and_write_on_a_clone_sees_the_parents_data(cluster, gateway, connect, tmp_path):
    data, new = os.urandom(MiB), b"n" * 512
    (tmp_path / "parent").write_bytes(data)
    cluster.rbd("import", tmp_path / "parent", "parent")
    cluster.rbd("snap", "create", "parent@base")
    cluster.rbd("snap", "protect", "parent@base")
    cluster.rbd("clone", "parent@base", "child", "--image-feature", "layering")
    io = connect(serve(gateway, "child")).io
    assert swap(io, 0, bytes(512), new) == Status.COMPARE_FAILURE
    assert swap(io, 0, data[:512], new) == Status.SUCCESS
    io.execute(*nvme.deallocate([(1, 1)]))
    assert cluster.export("child") == new + bytes(512) + data[1024:]


@pytest.mark.parametrize(
    ("block_size", "single_gateway", "status"),
    [(512, False, Status.SUCCESS), (4096, False, Status.INVALID_FIELD), (4096, True, Status.SUCCESS)],
)
def test_what_gateways_cannot_share_is_offered_only_by_a_single_one(
    cluster, gateway, connect, block_size, single_gateway, status
):
    host = connect(
        serve(gateway, cluster.create_image(), block_size=block_size, single_gateway=single_gateway)
    )
    assert bool(host.namespace().rescap) == single_gateway
    registered = host.io.execute(*reservations.register(0, new_key=1), status=None)
    assert (registered.status == Status.SUCCESS) == single_gateway
    assert swap(host.io, 1, bytes(block_size), b"x" * block_size) == status
    assert block_size != 512 or host.namespace().nacwu == 0


@pytest.mark.parametrize("rounds", [1, pytest.param(4, marks=pytest.mark.full)])
def test_fio_verifies_while_a_gateway_is_killed_and_comes_back(cluster, serve_twice, tmp_path, rounds):
    fio = Fio(tmp_path)
    gateways, exports = serve_twice(cluster.create_image())
    policy = {"name": "Nvme0n1", "policy": "active_active", "selector": "round_robin"}
    config = fio.config(
        *(attach("Nvme0", export) for export in exports),
        {"method": "bdev_nvme_set_multipath_policy", "params": policy},
    )
    # Small, so that the writes after a kill replace older ones.
    job = VERIFY_ON | {"size": "2M", "keep_alive_timeout_ms": 3000, "enable_interrupts": 1}

    def wait_for_io(number):
        for key in ("num_write_ops", "num_read_ops"):
            goal = statistics(gateways[number], exports[number])[key] + 300
            wait_until(
                lambda: not process.running or statistics(gateways[number], exports[number])[key] > goal,  # noqa: B023
                f"I/O through gateway {number}",
            )
            assert process.running, process.output

    with fio.start(spdk_json_conf=config, filename="Nvme0n1", **job) as process:
        for victim in [number % 2 for number in range(rounds)]:
            wait_for_io(victim)
            gateways[victim].kill()
            wait_for_io(1 - victim)
            gateways[victim].start()
            wait_until(lambda: gateways[victim].rpc("bdev_get_bdevs"), "the restored bdev")  # noqa: B023
            wait_for_io(victim)
        process.send_signal(signal.SIGINT)
        process.wait(status=None)
        assert "path down" in process.output and "verify" not in process.output, process.output
    (report,) = fio.report()
    assert report["error"] == 0 and report["read"]["total_ios"] > 900


def test_hosts_of_every_gateway_learn_of_a_grown_image(cluster, serve_twice, connect):
    image = cluster.create_image()
    gateways, exports = serve_twice(image)
    hosts = [connect(export) for export in exports]
    growers = {
        32: lambda: cluster.rbd("resize", image, "--size", "32M"),
        48: lambda: gateways[0].ctl("bdev_rbd_resize", exports[0].bdev, 48),
    }
    for mebibytes, grow in growers.items():
        events = [host.request_event(nvme.NAMESPACE_NOTICES) for host in hosts]
        grow()
        for host, event in zip(hosts, events, strict=True):
            assert host.wait_event(event) == nvme.Event.NAMESPACE_CHANGED
            assert host.changed_namespaces() == [1] and host.namespace().nsze * 512 == mebibytes * MiB
            host.io.write(mebibytes * MiB // 512 - 1, b"x" * 512)
    for size, code in ((47, EINVAL), (2**62, EINVAL)):
        assert refusal(gateways[1].rpc, "bdev_rbd_resize", name=exports[1].bdev, new_size=size)[0] == code
    assert refusal(gateways[1].rpc, "bdev_rbd_resize", name="none", new_size=64)[0] == ENODEV
    assert len(cluster.export(image)) == 48 * MiB


def test_a_user_who_may_only_read_gets_a_read_only_disk(cluster, make_gateway, connect):
    gateway, image = make_gateway(register=False), cluster.create_image()
    cluster.register(gateway, user_id="reader")
    code, message = refusal(create_bdev, gateway, image)
    assert code == EPERM and "profile rbd" in message
    export = serve(gateway, image, read_only=True)
    io = connect(export).io
    io.write(0, b"x" * 512, status=Status.WRITE_PROTECTED)
    assert io.read(0) == bytes(512)
    assert refusal(gateway.rpc, "bdev_rbd_resize", name=export.bdev, new_size=32)[0] == EROFS


def test_mistakes_are_refused_by_name_and_leave_nothing(cluster, gateway):
    image, cached = cluster.create_image(), cluster.create_image()
    cluster.rbd("config", "image", "set", cached, "rbd_cache", "true")
    for params, code, words in [
        ({"pool_name": "nowhere"}, ENOENT, f"nowhere/{image}: there is no such pool"),
        ({"rbd_name": "nothing"}, ENOENT, f"{POOL}/nothing: there is no such image"),
        ({"rbd_name": cached}, EINVAL, "the image sets rbd_cache"),
        ({"cluster_name": "other"}, ENODEV, "'other' is not registered"),
        ({"block_size": 520}, EINVAL, "block_size"),
        ({"user_id": USER}, EINVAL, "bdev_rbd_register_cluster"),
        ({"uuid": "x"}, EINVAL, "not a UUID"),
    ]:
        found = refusal(create_bdev, gateway, image, **params)
        assert found[0] == code and words in found[1], found
    wrong_key, garbled_key = ceph.new_key(), "AQ-secret-garbled"
    for params, codes, words in [
        ({"config_param": {"key": wrong_key}}, (EACCES, EPERM), "refuse the user or its key"),
        ({"config_param": {"key": garbled_key}}, (EINVAL, EIO), "malformed"),
        ({"key_file": str(gateway.directory / "none")}, (ENOENT,), "key_file"),
        ({"config_param": {"colour": "blue"}}, (EINVAL,), "no option 'colour'"),
        ({"config_param": {"rbd cache": "true"}}, (EINVAL,), "must be false"),
        ({"config_param": {"debug_rbd": 1}}, (EINVAL,), "must be a string"),
        ({"core_mask": "[1-"}, (EINVAL,), "core_mask"),
        ({"name": "ceph"}, (EEXIST,), "exists"),
    ]:
        found = refusal(cluster.register, gateway, **{"name": "other"} | params)
        assert found[0] in codes and words in found[1], found
        assert wrong_key not in found[1] + gateway.log and garbled_key not in found[1] + gateway.log
    own = {"pool_name": POOL, "rbd_name": image, "block_size": 512, "user_id": USER}
    for key, words in [(wrong_key, "refuse the user or its key"), (garbled_key, "malformed")]:
        found = refusal(
            gateway.rpc, "bdev_rbd_create", config={"mon_host": cluster.mon_host, "key": key}, **own
        )
        assert words in found[1] and key not in found[1] + gateway.log, found
    assert gateway.rpc("bdev_get_bdevs") == []
    assert gateway.rpc("bdev_rbd_unregister_cluster", name="ceph")
    assert gateway.rpc("bdev_rbd_get_clusters_info") == []


def test_silence_from_ceph_delays_its_io_and_fails_calls_while_the_rest_goes_on(
    cluster, gateway, connect, cleanup
):
    image, other = cluster.create_image(), cluster.create_image()
    export = serve(gateway, image)
    io, bystander = connect(export).io, connect(gateway.export()).io
    nobody = {"mon_host": f"[v2:127.0.0.1:{free_port()}]", "key": ceph.new_key()}
    blocks = [bytes([number]) * 512 for number in range(1, 33)]
    io.execute(command(Io.FLUSH, 1))  # After one, librbd's cache would acknowledge writes by itself.
    with cluster.osd.frozen():
        writes = [io.submit_write(lba, data) for lba, data in enumerate(blocks)]
        clients = [cleanup.enter_context(RpcClient(gateway.socket)) for _ in range(2)]
        clients[0].send("bdev_rbd_register_cluster", name="away", config_param=nobody)
        clients[1].send(
            "bdev_rbd_create",
            name="Late",
            pool_name=POOL,
            rbd_name=other,
            block_size=512,
            cluster_name="ceph",
        )
        with Load(bystander):
            gateway.create_bdev()
        assert not select.select([client.socket for client in clients], [], [], 0)[0]
        for client in clients:
            error = client.receive()["error"]
            assert error["code"] == -ETIMEDOUT and "`ceph status`" in error["message"]
        assert statistics(gateway, export)["num_write_ops"] == 0
        wait_until(lambda: gateway.rpc("framework_get_reactors")["reactors"][0]["in_interrupt"], "sleep")
    for write in writes:
        io.wait(write)
    assert cluster.export(image)[: 32 * 512] == b"".join(blocks)
    assert [known["cluster_name"] for known in gateway.rpc("bdev_rbd_get_clusters_info")] == ["ceph"]
    wait_until(lambda: "Watchers: none" in cluster.rbd("status", other), "the abandoned image to be closed")


def test_a_restart_restores_everything_and_no_key_is_shown_or_saved(cluster, make_gateway, connect):
    gateway, key = make_gateway(register=False), cluster.keys[f"client.{USER}"]
    options = {"mon_host": cluster.mon_host}
    with_key = options | {"key": key}
    gateway.rpc(
        "bdev_rbd_register_cluster",
        name="ceph",
        user_id=USER,
        config_param=options,
        key_file=str(cluster.keyring),
    )
    gateway.rpc("bdev_rbd_register_cluster", name="inline", user_id=USER, config_param=with_key)
    export = serve(gateway, cluster.create_image())
    own = {"pool_name": POOL, "rbd_name": cluster.create_image(), "user_id": USER}
    assert gateway.rpc("bdev_rbd_create", block_size=512, config=with_key, **own) == "Ceph1"
    connect(export).io.write(3, b"k" * 512)

    bdevs, clusters = gateway.rpc("bdev_get_bdevs"), gateway.rpc("bdev_rbd_get_clusters_info")
    assert bdevs[1]["driver_specific"] == {"rbd": own | {"config": options}}
    assert clusters[1] == {"cluster_name": "inline", "user_id": USER, "config_param": options}
    shown = json.dumps([bdevs, clusters, gateway.rpc("framework_get_config", name="bdev")])
    saved = b"".join(path.read_bytes() for path in gateway.state.iterdir())
    assert b"inline" in saved and key.encode() not in saved and key not in shown + gateway.log

    gateway.kill()
    gateway.start()
    wait_until(lambda: gateway.rpc("bdev_get_bdevs") == bdevs[:1], "the restored bdev")
    wait_until(lambda: any(s.get("namespaces") for s in gateway.rpc("nvmf_get_subsystems")), "its namespace")
    assert connect(export).io.read(3) == b"k" * 512
    assert refusal(gateway.rpc, "bdev_rbd_unregister_cluster", name="ceph")[0] == EBUSY
    gateway.rpc("bdev_rbd_delete", name="Ceph1")
    gateway.rpc("bdev_rbd_unregister_cluster", name="inline")


@pytest.mark.parametrize("program", ["heddlectl", "spdk-rpc"])
def test_both_clients_call_every_method(cluster, make_gateway, program):
    gateway, image = make_gateway(register=False), cluster.create_image()
    client = (
        gateway.ctl
        if program == "heddlectl"
        else lambda *words: run(spdk_rpc(), "-s", gateway.socket, *words)
    )
    options = {"mon_host": cluster.mon_host, "keyring": str(cluster.keyring)}
    pairs = [word for name, value in options.items() for word in ("--config-param", f"{name}={value}")]
    core = gateway.cores[0]
    client("bdev_rbd_register_cluster", "ceph", "--user", USER, *pairs, "--core-mask", hex(1 << core))
    assert json.loads(client("bdev_rbd_get_clusters_info", "-b", "ceph").stdout)["config_param"] == options
    threads = [
        task for task in Path(f"/proc/{gateway.pid}/task").iterdir() if name_of(task).startswith("msgr")
    ]
    assert threads and all(os.sched_getaffinity(int(task.name)) == {core} for task in threads)
    assert "Disk" in client("bdev_rbd_create", POOL, image, 4096, "-c", "ceph", "-b", "Disk").stdout
    client("bdev_rbd_resize", "Disk", 20)
    assert gateway.rpc("bdev_get_bdevs")[0]["num_blocks"] * 4096 == 20 * MiB
    client("bdev_rbd_delete", "Disk")
    client("bdev_rbd_unregister_cluster", "ceph")
    assert gateway.rpc("bdev_get_bdevs") == gateway.rpc("bdev_rbd_get_clusters_info") == []


def name_of(task):
    try:
        return (task / "comm").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


@pytest.mark.full
def test_a_gateway_starts_and_stops_while_ceph_is_silent(cluster, gateway, connect):
    export = serve(gateway, cluster.create_image())
    with cluster.osd.frozen():
        gateway.stop()
        gateway.start()
        wait_until(lambda: "Ceph has not answered" in gateway.log, "the first attempt to fail")
        assert "Ceph0" in refusal(create_bdev, gateway, "any", name="Ceph0")[1]
        gateway.stop()
        gateway.start()
    wait_until(lambda: any(s.get("namespaces") for s in gateway.rpc("nvmf_get_subsystems")), "the namespace")
    assert connect(export).io.read(0) == bytes(512)


@pytest.mark.full
@pytest.mark.parametrize("comes_back", [True, False], ids=["drained", "given up"])
def test_sigterm_names_the_io_that_ceph_holds_and_ends(cluster, gateway, connect, comes_back):
    image = cluster.create_image()
    io, bystander = connect(serve(gateway, image)).io, connect(gateway.export("aio")).io
    (watcher,) = json.loads(cluster.rbd("status", image, "--format", "json"))["watchers"]
    with cluster.osd.frozen():
        put_in_backend(io)
        gateway.process.send_signal(signal.SIGTERM)
        bystander.expect_close()
        wait_until(lambda: f"ceph osd blocklist add {watcher['address']}\n" in gateway.log, "the advice")
        assert f"{image}: waiting for Ceph, which holds 1 of its commands" in gateway.log
        if not comes_back:
            gateway.wait(status=1)
    if comes_back:
        gateway.wait()
        assert cluster.export(image)[:512] == b"x" * 512


def test_the_state_sample_has_the_records_of_ceph_as_they_are_written(cluster, make_gateway):
    gateway, image = make_gateway(register=False), cluster.create_image()
    cluster.register(gateway, key_file=str(cluster.keyring), config_param={"rbd_cache": "false"})
    create_bdev(gateway, image, uuid="00000000-0000-4000-8000-00000000000b", single_gateway=True)
    gateway.stop()
    identity = read_journal(gateway.state)["bdev\tCeph0"]["params"]["identity"]
    replacements = {str(cluster.directory): HERE, image: "image", identity: devices.CEPH_IDENTITY}
    devices.check_written(gateway.state, replacements, devices.CEPH)


@pytest.mark.full
def test_a_default_name_does_not_replace_a_pending_bdev(cluster, gateway):
    away, image = cluster.create_image(), cluster.create_image()
    assert create_bdev(gateway, away) == "Ceph0"
    gateway.stop()
    cluster.rbd("rename", away, "elsewhere")
    gateway.start().rpc("framework_wait_init")
    assert refusal(create_bdev, gateway, image)[0] == EEXIST
    assert create_bdev(gateway, image) == "Ceph1"
    cluster.rbd("rename", "elsewhere", away)
    wait_until(lambda: len(gateway.rpc("bdev_get_bdevs")) == 2, "the pending bdev")


@pytest.mark.full
def test_io_waits_for_an_osd_that_is_restarted(cluster, gateway, connect):
    with Load(connect(serve(gateway, cluster.create_image())).io) as load:
        cluster.osd.send_signal(signal.SIGTERM)
        cluster.osd.wait()
        cluster.start_osd()
        load.advance()


def blocklist(cluster):
    return cluster.run("ceph", "osd", "blocklist", "ls")


def watchers(cluster, image):
    return {
        item["address"] for item in json.loads(cluster.rbd("status", image, "--format", "json"))["watchers"]
    }


def test_a_restarted_gateway_blocklists_its_killed_predecessor_and_no_other(cluster, make_gateway, connect):
    image, gateway = cluster.create_image(), make_gateway()
    export = serve(gateway, image)
    (killed,) = watchers(cluster, image)
    sibling = connect(serve(make_gateway(), image, 1)).io
    gateway.kill()
    gateway.start()
    wait_until(lambda: gateway.rpc("bdev_get_bdevs"), "the image to open")
    assert killed in blocklist(cluster)
    assert "has ended without closing" in gateway.log
    serving = watchers(cluster, image) - {killed}
    gateway.stop()
    gateway.start()
    wait_until(lambda: gateway.rpc("bdev_get_bdevs"), "the image to open")
    assert not [address for address in serving if address in blocklist(cluster)]
    sibling.write(0, b"a" * 512)
    assert connect(export).io.read(0) == b"a" * 512


@pytest.mark.parametrize("sibling", ["serves", pytest.param("starts", marks=pytest.mark.full)])
def test_a_gateway_fences_one_that_hangs_before_it_takes_the_retry(cluster, make_gateway, connect, sibling):
    image, hung = cluster.create_image(), make_gateway()
    stale = connect(serve(hung, image)).io
    stale.write(0, b"a" * 512)
    export = serve(make_gateway(), image, 1) if sibling == "serves" else None
    with hung.process.frozen():
        late = stale.submit_write(0, b"b" * 512)
        fresh = connect(export or serve(make_gateway(), image, 1)).io
        fresh.write(0, b"c" * 512)
    stale.wait(late, status=INTERNAL_PATH_ERROR)
    assert fresh.read(0) == b"c" * 512
    wait_until(lambda: "is on Ceph's blocklist; restart it" in hung.log, "the cause in the log")
    assert max(map(int, re.findall(r" (\d{4})-\d\d-\d\dT", blocklist(cluster)))) >= time.gmtime().tm_year + 4


@pytest.mark.parametrize("flags", [(), pytest.param(("--new-uuid",), marks=pytest.mark.full)])
def test_another_image_of_the_saved_name_is_served_only_once_it_is_accepted(cluster, gateway, flags):
    image = cluster.create_image()
    name = create_bdev(gateway, image)
    (before,) = gateway.rpc("bdev_get_bdevs")
    gateway.stop()
    cluster.rbd("rename", image, image + "-old")
    cluster.rbd("create", image, "--size", "16M")
    gateway.start()
    wait_until(lambda: f"heddlectl heddle_accept_disk '{name}'" in gateway.log, "the refusal")
    assert not gateway.rpc("bdev_get_bdevs")
    gateway.ctl("heddle_accept_disk", name, *flags)
    (after,) = wait_until(lambda: gateway.rpc("bdev_get_bdevs"), "the image to open")
    assert (after["uuid"] == before["uuid"]) == (not flags)
    wait_until(lambda: '"identity"' in gateway.ctl("save_config").stdout, "the new identity to be saved")

"""The methods that SPDK's monitoring and multipath scripts call, through SPDK's own client."""

import base64
import json
import socket
import struct

import pytest

from support import DISCOVERY_NQN, RpcClient, free_port, run, wait_until
from support.backends import latencies
from support.control import address, entry, refusal, spdk, write_config
from support.paths import NVMF_TGT


def ask(target, line):
    return json.loads(spdk(target, *line.split()).stdout)


def controllers(target):
    """For each name, its subsystem and the ports of its paths."""
    return {
        each["name"]: (
            each["ctrlrs"][0]["trid"]["subnqn"],
            {int(p["trid"]["trsvcid"]) for p in each["ctrlrs"]},
        )
        for each in target.rpc("bdev_nvme_get_controllers")
    }


def unlisten(backend, way):
    backend.rpc("nvmf_subsystem_remove_listener", nqn=way.nqn, listen_address=way.listen_address)


@pytest.fixture
def backend(make_target):
    return make_target(cores=1)


def test_discovery_attaches_follows_the_log_and_stops(backend, target):
    first, service = backend.export("aio"), backend.listen(DISCOVERY_NQN)
    spdk(
        target, *f"bdev_nvme_start_discovery -b nvme -t tcp -a 127.0.0.1 -s {service.port} -f ipv4 -w".split()
    )
    assert controllers(target) == {"nvme0": (first.nqn, {first.port})}
    (info,) = ask(target, "bdev_nvme_get_discovery_info")
    assert (info["name"], info["trid"]) == ("nvme", service.listen_address | {"subnqn": DISCOVERY_NQN})
    assert refusal(target, "bdev_nvme_start_discovery", name="nvme", **service.listen_address).code == -17

    # Sooner than the service's own refresh, so it has had events.
    other, second = backend.export("aio"), backend.listen(first.nqn)
    expected = {"nvme0": (first.nqn, {first.port, second.port}), "nvme1": (other.nqn, {other.port})}
    wait_until(lambda: controllers(target) == expected, timeout=25)
    unlisten(backend, first)
    unlisten(backend, other)
    wait_until(lambda: controllers(target) == {"nvme0": (first.nqn, {second.port})}, timeout=25)
    spdk(target, "bdev_nvme_stop_discovery", "-b", "nvme")
    assert not controllers(target) and not target.rpc("bdev_nvme_get_discovery_info")
    assert "bdev_nvme" not in target.ctl("save_config").stdout


def test_what_discovery_found_keeps_its_name_and_its_users(backend, make_target, connect, tmp_path):
    target = make_target("--state-dir", tmp_path / "state")
    gone, kept, service = backend.export("aio"), backend.export("aio"), backend.listen(DISCOVERY_NQN)
    target.rpc("bdev_nvme_start_discovery", name="d", **service.listen_address, wait_for_attach=True)
    export = target.export_bdev("d1n1")
    target.kill()
    unlisten(backend, gone)
    unlisten(backend, kept)
    target.start()
    wait_until(lambda: gone.nqn not in target.ctl("save_config").stdout)
    moved = backend.listen(kept.nqn)
    wait_until(lambda: controllers(target) == {"d1": (kept.nqn, {moved.port})})
    wait_until(lambda: target.rpc("nvmf_get_subsystems", nqn=export.nqn)[0]["namespaces"])
    connect(export).io.write(0, b"k" * 512)
    assert kept.path.read_bytes().startswith(b"k" * 512)

    (config := tmp_path / "saved.json").write_text(target.ctl("save_config").stdout)
    target.ctl("diff", "--prune", config)
    target.stop()
    assert controllers(make_target("-c", config)) == {"d1": (kept.nqn, {moved.port})}


def test_a_file_of_spdks_may_use_what_its_discovery_finds(backend, make_target, tmp_path):
    backend.export("aio")
    trid = backend.listen(DISCOVERY_NQN).listen_address | {"subnqn": DISCOVERY_NQN}
    config = write_config(
        tmp_path / "c.json",
        entry(
            "bdev_nvme_start_discovery", name="nvme", **trid, wait_for_attach=True, ctrlr_loss_timeout_sec=0
        ),
        entry("bdev_enable_histogram", name="nvme0n1", enable=True),
    )
    run(NVMF_TGT, "--check", "-c", config)
    target = make_target("-c", config)
    assert target.rpc("bdev_get_histogram", name="nvme0n1")
    assert not target.ctl("diff", config).stdout


def test_a_discovery_without_an_answer_times_out_and_cannot_hold_up_the_end(target):
    closed = refusal(
        target, "bdev_nvme_start_discovery", name="d", **address(free_port()), attach_timeout_ms=200
    )
    assert closed.code == -110 and not target.rpc("bdev_nvme_get_discovery_info")
    with socket.create_server(("127.0.0.1", 0)) as mute, RpcClient(target.socket) as client:
        client.send(
            "bdev_nvme_start_discovery", name="d", **address(mute.getsockname()[1]), wait_for_attach=True
        )
        with mute.accept()[0]:
            target.stop()


def test_io_paths_show_which_path_takes_the_io_and_health_counts_it(backend, target, connect):
    first = backend.export("aio", ana_reporting=True)
    second = backend.listen(first.nqn)
    for way in (first, second):
        target.rpc("bdev_nvme_attach_controller", name="N", subnqn=way.nqn, **way.listen_address)

    def shown(member, paths=None):
        paths = paths or target.rpc("bdev_nvme_get_io_paths")
        return [path[member] for path in paths["poll_groups"][0]["io_paths"]]

    def set_state(way, state):
        params = {"nqn": way.nqn, "listen_address": way.listen_address, "ana_state": state}
        backend.rpc("nvmf_subsystem_listener_set_ana_state", **params)

    paths = ask(target, "bdev_nvme_get_io_paths -n Nn1")
    assert shown("transport", paths) == [first.listen_address, second.listen_address]
    assert shown("current", paths) == [True, False]
    target.rpc("bdev_nvme_set_multipath_policy", name="Nn1", policy="active_active")
    assert shown("current") == [True, True]
    set_state(first, "non_optimized")
    wait_until(lambda: shown("current") == [False, True])
    set_state(second, "inaccessible")
    wait_until(lambda: shown("current") == shown("accessible") == [True, False])
    connect(target.export_bdev("Nn1")).io.write(0, bytes(512))
    health = ask(target, "bdev_nvme_get_controller_health_info -c N")
    assert (health["host_write_commands"], health["traddr"], health["media_errors"]) == (1, "127.0.0.1", 0)
    unlisten(backend, second)
    wait_until(lambda: shown("connected") == [True, False])
    with backend.process.frozen(), RpcClient(target.socket) as client:
        client.send("bdev_nvme_get_controller_health_info", name="N")
        target.rpc("bdev_nvme_detach_controller", name="N")
        assert "error" in client.receive()


def read_histogram(result):
    """The lower end in seconds of each latency's bucket."""
    bits, data = result["granularity"], base64.b64decode(result["histogram"])
    assert len(data) == 8 * (result["max_range"] - result["min_range"] + 1) << bits
    found = []
    for index, (count,) in enumerate(struct.iter_unpack("<Q", data)):
        power, step = result["min_range"] + (index >> bits), index % (1 << bits)
        found += [((1 << bits) + step << power - 1 if power else step) / result["tsc_rate"]] * count
    return found


def test_a_histogram_has_each_latency_of_its_type(target, connect):
    base, _ = target.create_bdev("null")
    target.rpc("bdev_delay_create", name="slow", base_bdev_name=base, **latencies(0.02, 0.02))
    io = connect(target.export_bdev("slow")).io
    assert "bdev_enable_histogram" in refusal(target, "bdev_get_histogram", name="slow").message
    spdk(target, "bdev_enable_histogram", "slow", "--histogram")
    io.read(0)
    io.write(0, bytes(512))
    found = read_histogram(ask(target, "bdev_get_histogram slow"))
    (stats,) = target.rpc("bdev_get_iostat", name="slow")["bdevs"]
    exact = sorted(stats[f"{kind}_latency_ticks"] / 1e9 for kind in ("read", "write"))
    assert found == pytest.approx(exact, rel=1 / 128)
    target.ctl(
        "bdev_enable_histogram", "slow", "-e", "-o", "write", "--granularity", "2", "--max-nsec", "4096"
    )
    io.read(0)
    io.write(0, bytes(512))
    assert read_histogram(target.rpc("bdev_get_histogram", name="slow")) == [3584e-9]
    target.ctl("bdev_enable_histogram", "slow", "-d")
    refusal(target, "bdev_get_histogram", name="slow")


def test_notifications_are_numbered_and_the_oldest_go(target):
    target.create_bdev("null", name="a")
    target.rpc("bdev_null_resize", name="a", new_size=32)
    target.rpc("bdev_null_delete", name="a")
    events = ask(target, "notify_get_notifications")
    assert [(each["id"], each["ctx"]) for each in events] == [(0, "a"), (1, "a"), (2, "a")]
    assert [each["type"] for each in events] == ["bdev_register", "bdev_resize", "bdev_unregister"]
    assert {each["type"] for each in events} == set(target.rpc("notify_get_types"))
    assert target.rpc("notify_get_notifications", id=1, max=1) == events[1:2]
    target.rpc("bdev_split_create", base_bdev=target.create_bdev("null")[0], split_count=1024)
    assert [each["id"] for each in target.rpc("notify_get_notifications")] == list(range(4, 1028))


def test_socket_options_come_back_as_they_were_set(make_target):
    target = make_target("--wait-for-rpc")
    assert target.rpc("sock_impl_get_options", impl_name="ssl")["tls_version"] == 0
    spdk(target, input="sock_set_default_impl -i ssl\nsock_impl_set_options -i ssl --tls-version 13\n")
    assert ask(target, "sock_impl_get_options -i ssl")["tls_version"] == 13
    assert target.rpc("sock_get_default_impl") == {"impl_name": "ssl"}
    target.rpc("sock_impl_set_options", impl_name="posix", enable_zerocopy_send=True)
    target.rpc("sock_impl_set_options", impl_name="posix", enable_zerocopy_send_client=False)
    posix = target.rpc("sock_impl_get_options", impl_name="posix")
    assert (posix["enable_zerocopy_send_server"], posix["enable_zerocopy_send_client"]) == (True, False)

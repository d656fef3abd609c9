"""What the methods do and answer, and the errors on which SPDK's clients depend."""

import re
import socket

import pytest

from support import DISCOVERY_NQN, MiB, RpcClient, free_port, wait_until
from support.backends import export_slow, put_in_backend, set_write_latency
from support.control import HOST, NQN, UUID, address, is_listening, refusal, snapshot
from support.raw import Identity

OTHER = NQN + "0"


@pytest.fixture
def export(target):
    return target.export(nqn=NQN, bdev={"name": "disk", "uuid": UUID}, serial_number="S1")


def test_subsystems_have_spdks_shape(target, export):
    target.rpc("nvmf_subsystem_add_host", nqn=NQN, host=HOST)
    discovery, subsystem = target.rpc("nvmf_get_subsystems")
    closed = {"listen_addresses": [], "allow_any_host": True, "hosts": []}
    assert discovery == {"nqn": DISCOVERY_NQN, "subtype": "Discovery"} | closed
    nguid, eui64 = UUID.replace("-", "").upper(), subsystem["namespaces"][0]["eui64"]
    assert subsystem == {
        "nqn": NQN,
        "subtype": "NVMe",
        "listen_addresses": [address(export.port)],
        "allow_any_host": True,
        "hosts": [{"nqn": HOST}],
        "serial_number": "S1",
        "model_number": subsystem["model_number"],
        "max_namespaces": 32,
        "passthrough": False,
        "min_cntlid": 1,
        "max_cntlid": 65519,
        "dmrsl": 2097152,
        "wzsl": 12,
        "namespaces": [
            {"nsid": 1, "bdev_name": "disk", "name": "disk", "nguid": nguid, "eui64": eui64, "uuid": UUID}
        ],
    }


def test_bdevs_have_spdks_shape_and_answer_to_their_uuid(target, export):
    path = target.directory / "disk.img"
    path.write_bytes(bytes(4096))
    target.create_bdev("aio", path=path, name="ZVOL:zvol/a b", readonly=True)
    ram, file = target.rpc("bdev_get_bdevs")
    assert target.rpc("bdev_get_bdevs", name=UUID) == [ram]
    assert (ram["aliases"], ram["product_name"], ram["claimed"]) == ([UUID], "Malloc disk", True)
    assert len(ram["supported_io_types"]) == 22
    assert (file["product_name"], file["supported_io_types"]["write"]) == ("AIO disk", False)
    assert file["driver_specific"]["aio"]["filename"] == str(path)
    target.rpc("bdev_malloc_delete", name=UUID)
    assert target.rpc("nvmf_get_subsystems", nqn=NQN)[0]["namespaces"] == []
    assert "nvmf_subsystem_add_ns" not in str(target.rpc("framework_get_config", name="nvmf"))


def test_unnamed_ram_disks_are_numbered(target):
    target.create_bdev("null", name="Malloc1")
    names = [target.rpc("bdev_malloc_create", num_blocks=8, block_size=512) for _ in range(2)]
    assert names == ["Malloc0", "Malloc2"]


def test_older_names_and_parameters_work(target):
    target.rpc("nvmf_create_transport", trtype="tcp", max_qpairs_per_ctrlr=64, io_unit_size=8192, zcopy=True)
    (transport,) = target.rpc("get_nvmf_transports")
    assert (transport["max_io_qpairs_per_ctrlr"], transport["zcopy"], transport["kas"]) == (63, True, 100)
    target.rpc("nvmf_subsystem_create", nqn=NQN, max_discard_size_kib=64, max_write_zeroes_size_kib=64)
    subsystem = target.rpc("get_nvmf_subsystems")[1]
    assert (subsystem["dmrsl"], subsystem["wzsl"]) == (128, 4)
    assert "get_bdevs" in set(target.rpc("get_rpc_methods", include_aliases=True)) - set(
        target.rpc("rpc_get_methods")
    )


def test_failures_keep_spdks_codes_and_words_name_the_cause_and_change_nothing(target, export, cleanup):
    busy = cleanup.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    target.rpc("nvmf_subsystem_add_host", nqn=NQN, host=HOST)
    target.create_bdev("null", name="spare")
    spare, ours, invalid = {"bdev_name": "spare"}, address(export.port), "Invalid parameters"
    inaccessible = {"nqn": NQN, "listen_address": ours, "ana_state": "inaccessible"}
    cases = [
        ("nvmf_create_transport", {"trtype": "tcp"}, -32603, "Transport type 'TCP' already exists"),
        ("nvmf_get_transports", {"trtype": "FC"}, -19, "No such device.*FC"),
        ("nvmf_create_subsystem", {"nqn": NQN}, -32603, f"Unable to create subsystem {NQN}"),
        ("nvmf_create_subsystem", {"nqn": "n" * 224}, -32603, "Unable to create subsystem nnn"),
        ("nvmf_create_subsystem", {"nqn": OTHER, "serial_number": "x" * 21}, -32602, "serial_number.*20"),
        (
            "nvmf_create_subsystem",
            {"nqn": OTHER, "tgt_name": "second"},
            -32603,
            "^Unable to find target second",
        ),
        ("nvmf_delete_subsystem", {"nqn": NQN, "tgt_name": "second"}, -32603, "^Unable to find a target"),
        (
            "nvmf_create_subsystem",
            {"nqn": OTHER, "min_cntlid": 0},
            -32602,
            r"^Invalid cntlid range \[0-65519]",
        ),
        ("nvmf_create_subsystem", {"nqn": OTHER, "min_cntlid": 6, "max_cntlid": 5}, -32602, r"range \[6-5]"),
        ("nvmf_get_subsystems", {"nqn": OTHER}, -19, f"No such device.*{OTHER}"),
        ("nvmf_delete_subsystem", {"nqn": OTHER}, -32602, f"{invalid}.*{OTHER}"),
        ("nvmf_delete_subsystem", {"nqn": DISCOVERY_NQN}, -32602, "cannot be deleted"),
        ("nvmf_subsystem_get_listeners", {"nqn": OTHER}, -32602, invalid),
        ("nvmf_subsystem_add_host", {"nqn": NQN, "host": HOST}, -32603, f"Internal error.*{HOST} already"),
        ("nvmf_subsystem_add_host", {"nqn": OTHER, "host": HOST}, -32602, f"{invalid}.*{OTHER}"),
        ("nvmf_subsystem_remove_host", {"nqn": NQN, "host": HOST + "0"}, -32603, f"host {HOST}0 does not"),
        ("nvmf_subsystem_add_listener", {"nqn": NQN, "listen_address": ours}, -32602, f"{invalid}.*already"),
        (
            "nvmf_subsystem_add_listener",
            {"nqn": NQN, "listen_address": address(busy)},
            -32602,
            f"{busy}.*in use",
        ),
        ("nvmf_subsystem_add_listener", {"nqn": NQN, "listen_address": address(99999)}, -32602, "trsvcid"),
        (
            "nvmf_subsystem_remove_listener",
            {"nqn": NQN, "listen_address": address(1)},
            -32602,
            f"{invalid}.*:1 ",
        ),
        (
            "nvmf_subsystem_add_ns",
            {"nqn": NQN, "namespace": spare | {"nsid": 1}},
            -32602,
            "NSID 1 .* taken by bdev disk",
        ),
        ("nvmf_subsystem_add_ns", {"nqn": NQN, "namespace": spare | {"eui64": "1"}}, -32602, "eui64.*16 hex"),
        ("nvmf_subsystem_remove_ns", {"nqn": NQN, "nsid": 2}, -32602, "namespace 2 does not exist"),
        ("nvmf_ns_add_host", {"nqn": NQN, "nsid": 1, "host": HOST}, -32602, "no_auto_visible"),
        (
            "nvmf_subsystem_set_ns_ana_group",
            {"nqn": NQN, "nsid": 1, "anagrpid": 33},
            -32602,
            "no ANA group 33",
        ),
        ("nvmf_subsystem_listener_set_ana_state", inaccessible, -32603, "ana_reporting"),
        ("bdev_get_bdevs", {"name": "none"}, -19, "No such device"),
        ("bdev_get_iostat", {"names": ["none"]}, -19, "No such device"),
        ("bdev_null_delete", {"name": "none"}, -19, "No such device"),
        ("bdev_null_delete", {"name": "disk"}, -19, "bdev_malloc_create made it"),
        ("bdev_null_create", {"name": "disk", "num_blocks": 8, "block_size": 512}, -17, "File exists"),
        ("bdev_null_create", {"name": "new"}, -32603, "'num_blocks' is missing"),
        ("bdev_null_resize", {"name": "spare", "new_size": 1}, -22, "can only grow"),
        ("bdev_aio_create", {"name": "new", "filename": "/no/such.img"}, -2, "/no/such.img"),
        ("bdev_set_qos_limit", {"name": "disk"}, -22, "rw_ios_per_sec"),
        ("bdev_set_qos_limit", {"name": "none", "rw_ios_per_sec": 1000}, -19, "No such device"),
        ("bdev_get_bdev", {}, -32601, "Method not found.*bdev_get_bdevs"),
    ]
    before = snapshot(target)
    for method, params, code, pattern in cases:
        error = refusal(target, method, **params)
        assert error.code == code, error
        assert re.search(pattern, error.message), error
    assert snapshot(target) == before


def test_an_unknown_parameter_that_spdk_ignores_is_logged(target):
    target.rpc("nvmf_create_transport", trtype="TCP", option_of_a_fork=1)
    wait_until(lambda: "no parameter 'option_of_a_fork'" in target.log, "the warning")


def test_port_0_picks_one_which_is_saved(target):
    target.create_transport()
    target.rpc("nvmf_subsystem_add_listener", nqn=DISCOVERY_NQN, listen_address=address(0))
    (listener,) = target.rpc("nvmf_subsystem_get_listeners", nqn=DISCOVERY_NQN)
    assert is_listening(int(listener["address"]["trsvcid"]))
    assert (
        target.rpc("framework_get_config", name="nvmf")[-1]["params"]["listen_address"] == listener["address"]
    )
    target.rpc("nvmf_subsystem_remove_listener", nqn=DISCOVERY_NQN, listen_address=listener["address"])


def test_an_address_comes_back_as_it_was_spelled_and_is_found_by_any_spelling(target, export):
    given = {"trtype": "TCP", "adrfam": "IPv6", "traddr": "0:0::1", "trsvcid": str(export.port)}
    target.rpc("nvmf_subsystem_add_listener", nqn=NQN, listen_address=given)
    target.rpc("nvmf_discovery_add_referral", address=given)
    assert target.rpc("nvmf_get_subsystems", nqn=NQN)[0]["listen_addresses"][1] == given
    assert target.rpc("nvmf_discovery_get_referrals")[0]["address"] == given
    other = {"trtype": "tcp", "traddr": "::1", "trsvcid": export.port}
    target.rpc("nvmf_subsystem_remove_listener", nqn=NQN, listen_address=other)


def test_a_listener_begins_with_its_groups_states(target):
    export = target.export(ana_reporting=True, max_namespaces=3)
    groups = [{"ana_group": 2, "ana_state": "optimized"}]
    way = target.listen(export.nqn, ana_state="inaccessible", ana_states=groups)
    change = {"nqn": way.nqn, "listen_address": way.listen_address, "ana_state": "non_optimized"}

    def states():
        listener = target.rpc("nvmf_subsystem_get_listeners", nqn=export.nqn)[1]
        return [group["ana_state"] for group in listener["ana_states"]]

    target.rpc("nvmf_subsystem_listener_set_ana_state", **change, anagrpid=3)
    assert states() == ["inaccessible", "optimized", "non_optimized"]
    assert (
        "no ANA group 4"
        in refusal(target, "nvmf_subsystem_listener_set_ana_state", **change, anagrpid=4).message
    )
    target.rpc("nvmf_subsystem_listener_set_ana_state", **change)
    assert states() == ["non_optimized"] * 3


def test_referrals_are_added_listed_and_removed(target):
    there = address(free_port())
    for _ in range(2):
        target.rpc("nvmf_discovery_add_referral", address=there, secure_channel=True)
    assert "already" in refusal(target, "nvmf_discovery_add_referral", address=there).message
    listed = [{"address": there, "secure_channel": True, "subnqn": DISCOVERY_NQN}]
    assert target.rpc("nvmf_discovery_get_referrals") == listed
    target.rpc("nvmf_discovery_remove_referral", address=there, subnqn=DISCOVERY_NQN)
    assert target.rpc("nvmf_discovery_get_referrals") == target.rpc("framework_get_config", name="nvmf") == []


def test_controllers_queues_and_counters_show_what_a_host_did(target, export, connect):
    host = connect(export, Identity(HOST))
    host.io.write(0, bytes(4096))
    host.io.read(0, 2)
    (controller,) = target.rpc("nvmf_subsystem_get_controllers", nqn=NQN)
    assert controller | {"hostid": 0} == {
        "cntlid": host.cntlid, "cntrltype": "io", "hostnqn": HOST, "hostid": 0, "num_io_qpairs": 1,
    }  # fmt: skip
    queues = target.rpc("nvmf_subsystem_get_qpairs", nqn=NQN)
    assert [(queue["qid"], queue["state"], queue["listen_address"]) for queue in queues] == [
        (qid, "enabled", address(export.port)) for qid in (0, 1)
    ]
    (group,) = target.rpc("nvmf_get_stats")["poll_groups"]
    assert (group["name"], group["current_io_qpairs"]) == (queues[1]["thread"], 1)
    (channel,) = target.rpc("bdev_get_iostat", names=["disk"], per_channel=True)["channels"]
    (total,) = target.rpc("bdev_get_iostat", name="disk", reset_mode="maxmin")["bdevs"]
    for stats in (channel, total):
        assert (stats["bytes_written"], stats["bytes_read"], stats["num_read_ops"]) == (4096, 1024, 1)
    assert target.rpc("bdev_get_iostat")["bdevs"][0]["bytes_read"] == 1024
    target.rpc("bdev_reset_iostat")
    assert target.rpc("bdev_get_iostat")["bdevs"][0]["bytes_read"] == 0
    (reactor,) = target.rpc("framework_get_reactors")["reactors"]
    assert reactor["lcore"] == target.cores[0]
    assert min(reactor["busy"], reactor["usr"] + reactor["sys"] + reactor["irq"]) > 0
    thread = target.rpc("thread_get_stats")["threads"][1]
    assert (thread["id"], int(thread["cpumask"], 16)) == (channel["thread_id"], 1 << target.cores[0])


def test_rate_limits_add_up_and_a_null_device_grows(target):
    target.create_bdev("null", name="null")
    target.rpc("bdev_set_qos_limit", name="null", rw_ios_per_sec=1500, r_mbytes_per_sec=5)
    target.rpc("bdev_set_qos_limit", name="null", w_mbytes_per_sec=7, r_mbytes_per_sec=0)
    target.rpc("bdev_null_resize", name="null", new_size=32)
    (bdev,) = target.rpc("bdev_get_bdevs")
    assert list(bdev["assigned_rate_limits"].values()) == [1500, 0, 0, 7]
    assert bdev["num_blocks"] == 32 * MiB // 512


def test_log_settings_are_read_back(target):
    target.rpc("log_set_level", level="warning")
    for method, flag in (("log_set_flag", "nvmf"), ("log_set_flag", "bdev"), ("log_clear_flag", "nvmf")):
        target.rpc(method, flag=flag)
    assert target.rpc("log_get_level") == "WARNING"
    assert target.rpc("log_get_flags") == {"nvmf": False, "bdev": True}


def test_a_slow_removal_delays_no_keep_alive_no_call_and_no_other_namespace(make_target, connect, tmp_path):
    target = make_target("--state-dir", tmp_path / "state")
    export = export_slow(target, write=600)
    target.add_namespace(export.nqn, target.create_bdev()[0])
    host = connect(export)
    write = put_in_backend(host.io)
    with RpcClient(target.socket) as client:
        removal = client.send("nvmf_subsystem_remove_ns", nqn=export.nqn, nsid=1)
        wait_until(lambda: host.active_namespaces() == [2], "the namespace to be hidden")
        host.keep_alive()
        host.io.write(0, b"x" * 512, nsid=2)
        assert host.io.read(0, nsid=2) == b"x" * 512
        assert len(client("nvmf_get_subsystems", nqn=export.nqn)[0]["namespaces"]) == 1
        spare = {"bdev_name": target.create_bdev()[0]}
        assert client("nvmf_subsystem_add_ns", nqn=export.nqn, namespace=spare) == 3
        assert client("nvmf_subsystem_remove_ns", nqn=export.nqn, nsid=3)
        assert not write.done
        set_write_latency(target, export, 0)
        host.io.wait(write)
        assert client.receive() == {"jsonrpc": "2.0", "id": removal, "result": True}


def test_removing_a_host_gives_up_waiting_at_its_timeout(target, connect):
    export = export_slow(target, write=600, allow_any_host=False)
    target.rpc("nvmf_subsystem_add_host", nqn=export.nqn, host=HOST)
    put_in_backend(connect(export, Identity(HOST)).io)
    error = refusal(target, "nvmf_subsystem_remove_host", nqn=export.nqn, host=HOST, timeout_ms=20)
    assert "is removed, but" in error.message
    assert target.rpc("nvmf_get_subsystems", nqn=export.nqn)[0]["hosts"] == []

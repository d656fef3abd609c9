"""The daemon's flags, its configuration file, its phases and its end."""

import fcntl
import os
import re
import resource
import signal
import socket
from pathlib import Path

import pytest

from support import NVMF_TGT, ROOT, Export, Process, RpcClient, free_port, run, wait_until
from support.control import HOST, NQN, address, entry, failed_start, is_listening, refusal, write_config

TRANSPORT = entry("nvmf_create_transport", trtype="TCP")
SUBSYSTEM = entry("nvmf_create_subsystem", nqn=NQN, allow_any_host=True)
NULL = entry("bdev_null_create", name="null", num_blocks=64, block_size=512)


def namespace(bdev, **more):
    return entry("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": bdev, **more})


def listener(port, **more):
    return entry("nvmf_subsystem_add_listener", nqn=NQN, listen_address=address(port), **more)


def test_spdks_flags_are_accepted(make_target):
    flags = "-p 0 -s 512 -i 0 -n 4 -g -R -u -d --no-huge --interrupt-mode --disable-cpumask-locks -L nvmf"
    target = make_target(
        *flags.split(), "--iova-mode=va", "--huge-dir=/none", "--idle-spin=10", "--env-context=x"
    )
    assert "--mem-size has no effect" in target.log
    assert target.rpc("log_get_print_level") == "DEBUG"
    assert resource.prlimit(target.pid, resource.RLIMIT_CORE) == (0, 0)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-m", "0xg"], "--cpumask: "),
        (["--lcores", "0@1"], "--lcores: "),
        (["--poll-mode", "never"], "'never' is neither adaptive nor always"),
        (["--idle-spin", "1ms"], "'1ms' is no number of microseconds"),
        (["--stat-dir", "x"], "did you mean --state-dir?"),
        (["-Z"], "'-Z' is no flag"),
        (["-c"], "'-c' needs a value"),
        (["\N{EN DASH}m", "1"], "'\N{EN DASH}m' follows no flag"),
        (["-A", "0:1"], "--pci-allowed: "),
        (["-u", "-B", "ffff:ff:1f.7"], "it contradicts -u"),
        (["--vfio-vf-token", "x"], "without a token"),
        (["--check"], "add -c FILE"),
        (["--wait-for-rpc", "--no-rpc-server"], "would wait for ever"),
    ],
)
def test_a_bad_flag_is_named(tmp_path, flags, message):
    assert message in failed_start(tmp_path, *flags, status=2)


@pytest.mark.parametrize(
    ("flags", "is_barred"),
    [
        ("--no-pci", True),
        ("--pci-blocked FFFF.FF.1F.7", True),
        ("--pci-blocked ffff:ff:1f.6", False),
        ("--pci-allowed ffff:ff:1f.6", True),
        ("--pci-allowed ffff:ff:1f.6 -A ffff:ff:1f.7", False),
    ],
)
def test_the_pci_flags_decide_what_may_be_attached(make_target, flags, is_barred):
    absent = {"name": "ssd", "trtype": "PCIe", "traddr": "ffff:ff:1f.7"}
    error = refusal(make_target(*flags.split()), "bdev_nvme_attach_controller", **absent)
    assert (flags.split()[0] in error.message) == is_barred


def test_the_soft_limit_of_open_files_is_raised(make_target):
    target = make_target(prefix=("prlimit", "--nofile=256:1000"))
    assert resource.prlimit(target.pid, resource.RLIMIT_NOFILE) == (1000, 1000)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_ends_it_cleanly_also_while_a_call_waits(target, name):
    target.export()
    with RpcClient(target.socket) as client:
        client.send("bdev_get_bdevs", name="none", timeout=600_000)
        client("log_get_level")
        assert target.rpc("spdk_kill_instance", sig_name=name)
        assert client.receive()["error"]["code"] == -19
    target.wait()


def test_wait_for_rpc_has_two_phases(make_target, connect, tmp_path):
    config = write_config(tmp_path / "c.json", NULL, entry("nvmf_set_max_subsystems", max_subsystems=3))
    target = make_target("--wait-for-rpc", "-c", config)
    assert "bdev_get_bdevs" not in target.rpc("rpc_get_methods", current=True)
    assert refusal(target, "bdev_get_bdevs").code == -1
    target.rpc("nvmf_set_crdt", crdt1=3, crdt2=5)
    target.rpc("nvmf_set_crdt", crdt3=7)
    with RpcClient(target.socket) as client:
        client.send("framework_wait_init")
        assert client("log_get_level") == "NOTICE"
        target.rpc("framework_start_init")
        assert client.receive()["result"] is True
    controller = connect(target.export_bdev("null")).controller
    assert (controller.crdt1, controller.crdt2, controller.crdt3) == (3, 5, 7)
    assert "--wait-for-rpc" in refusal(target, "nvmf_set_crdt", crdt1=1).message
    assert refusal(target, "framework_start_init").code == -1


def test_it_can_be_stopped_while_it_waits_for_rpc(make_target):
    target = make_target("--wait-for-rpc")
    with RpcClient(target.socket) as client:
        client.send("framework_wait_init")
        client("log_get_level")
        target.stop()
        assert "stopping" in client.receive()["error"]["message"]


def test_rpcs_allowed_binds_clients_and_not_the_file(make_target, tmp_path):
    config = write_config(tmp_path / "c.json", NULL)
    target = make_target("--rpcs-allowed", "bdev_get_bdevs,rpc_get_methods", "-c", config)
    assert sorted(target.rpc("rpc_get_methods")) == ["bdev_get_bdevs", "rpc_get_methods"]
    assert target.rpc("get_bdevs")[0]["name"] == "null"
    assert refusal(target, "delete_null_bdev", name="null").code == -32601


def test_ports_open_last(tmp_path, connect):
    port, early, disk = free_port(), tmp_path / "early.img", tmp_path / "disk.img"
    files = [entry("bdev_aio_create", name=path.stem, filename=str(path)) for path in (early, disk)]
    for path in (early, disk):
        path.write_bytes(bytes(65536))
    config = write_config(
        tmp_path / "c.json", TRANSPORT, SUBSYSTEM, listener(port), *files, namespace("disk")
    )
    with disk.open() as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        with Process(NVMF_TGT, "--no-rpc-server", "--no-huge", "-c", config) as process:
            wait_until(lambda: f":{early.stat().st_ino} " in Path("/proc/locks").read_text())
            assert not is_listening(port)
            fcntl.flock(holder, fcntl.LOCK_UN)
            wait_until(lambda: is_listening(port), "the port to open")
            assert connect(Export(NQN, "127.0.0.1", port)).active_namespaces() == [1]
            process.send_signal(signal.SIGTERM)
            process.wait()


def test_a_file_from_windows_with_loose_spelling_loads(make_target, tmp_path):
    port = free_port()
    loose = {"trtype": "Tcp", "adrfam": "ipV4", "traddr": "127.0.0.1", "trsvcid": port}
    entries = [entry("nvmf_create_transport", trtype="tcp"), entry("nvmf_subsystem_create", nqn=NQN)]
    path = write_config(
        tmp_path / "c.json", *entries, entry(listener(0)["method"], nqn=NQN, listen_address=loose)
    )
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert make_target("-c", path).rpc("nvmf_subsystem_get_listeners", nqn=NQN) == [
        {"address": address(port)}
    ]


BAD_ENTRIES = {
    "method": (entry("bdev_crypto_create", name="c"), "'bdev_crypto_create' is a method of SPDK that"),
    "type": (
        entry("bdev_malloc_create", num_blocks="8", block_size=512),
        "'num_blocks' must be a whole number",
    ),
    "metadata": (
        entry("bdev_malloc_create", num_blocks=8, block_size=512, md_size=8),
        "'md_size' is not supported",
    ),
    "file": (entry("bdev_aio_create", name="a", filename="/no/such.img"), "/no/such.img"),
    "twice": (NULL, "exists"),
    "bdev": (namespace("other"), "bdev other does not exist"),
    "nsid": (namespace("spare", nsid=1), "1 (of .* is taken|exists)"),
    "claimed": (namespace("null"), f"subsystem {NQN}"),
    "nqn": (entry("nvmf_create_subsystem", nqn="n" * 224), "longer than 223"),
    "subsystem": (
        entry("nvmf_subsystem_add_host", nqn=NQN + "0", host=HOST),
        f"subsystem {NQN}0 does not exist",
    ),
    "transport": (listener(1), "nvmf_create_transport"),
    "option": (entry("nvmf_create_transport", trtype="TCP", max_io_size=9000), "max_io_size"),
}


@pytest.mark.parametrize("flags", [[], ["--check"]], ids=["start", "check"])
@pytest.mark.parametrize("case", BAD_ENTRIES)
def test_a_bad_entry_is_named_with_its_path(tmp_path, case, flags):
    bad, message = BAD_ENTRIES[case]
    spare = entry("bdev_malloc_create", name="spare", num_blocks=8, block_size=512)
    config = write_config(tmp_path / "c.json", NULL, spare, SUBSYSTEM, namespace("null"), bad)
    output = failed_start(tmp_path, "-c", config, *flags)
    assert f"{config}: subsystems[0].config[4]: " in output
    assert re.search(message, output)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "No such file"),
        (b'{\n"subsystems": [\n,]}', "line 3"),
        (
            '{"subsystems": []}'.encode("utf-16"),
            "line 1, column 4: there is a zero byte; the file must be UTF-8",
        ),
        (b"[" * 100_000, "depth"),
    ],
    ids=["missing", "syntax", "utf-16", "nesting"],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    if text:
        (tmp_path / "c.json").write_bytes(text)
    output = failed_start(tmp_path, "-c", "c.json")
    assert "c.json" in output
    assert message in output


def test_a_port_in_use_stops_the_start(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        output = failed_start(
            tmp_path, "-c", write_config(tmp_path / "c", TRANSPORT, SUBSYSTEM, listener(port))
        )
    assert f"127.0.0.1:{port}" in output
    assert "in use" in output


def test_errors_can_be_ignored_but_not_those_of_a_host(make_target, tmp_path):
    config = write_config(tmp_path / "c.json", BAD_ENTRIES["method"][0], BAD_ENTRIES["file"][0], NULL)
    target = make_target("-c", config, "--json-ignore-init-errors")
    assert [bdev["name"] for bdev in target.rpc("bdev_get_bdevs")] == ["null"]
    write_config(config, SUBSYSTEM, entry("nvmf_subsystem_add_host", nqn=NQN, host=HOST, dhchap_key="lost"))
    assert "dhchap_key" in failed_start(tmp_path, "-c", config, "--json-ignore-init-errors")


def test_check_leaves_a_running_target_and_the_state_alone(target, connect, tmp_path):
    export = target.export("aio")
    config = tmp_path / "c.json"
    config.write_text(target.ctl("save_config").stdout)
    done = run(NVMF_TGT, "--check", "-c", config, "-r", target.socket, "--state-dir", tmp_path / "state")
    assert done.stdout == f"{config} is valid\n"
    (note,) = done.stderr.splitlines()
    assert "heddlectl apply" in note
    assert not (tmp_path / "state").exists()
    assert connect(export).active_namespaces() == [1]


def test_every_flag_is_in_the_manual():
    manual = (ROOT / "doc/configuration.md").read_text() + (ROOT / "doc/spdk-compatibility.md").read_text()
    flags = {word.rstrip(",;:") for word in run(NVMF_TGT, "--help").stdout.split() if word.startswith("--")}
    assert len(flags) > 30
    assert not {flag for flag in flags if flag not in manual}


def test_standard_descriptors_that_are_closed_become_dev_null(make_target):
    target = make_target(prefix=["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"])
    assert [os.readlink(f"/proc/{target.pid}/fd/{fd}") for fd in range(3)] == ["/dev/null"] * 3

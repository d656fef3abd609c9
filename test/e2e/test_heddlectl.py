"""heddlectl: command lines, files of commands, and the commands for people."""

import json
import os
import re
import shlex
import socket
import uuid
from pathlib import Path

import pytest

from support import HEDDLECTL, ROOT, Export, Process, free_port, run, wait_until
from support.control import HOST, NQN, UUID, entry, snapshot, write_config
from support.keys import HOST_NQN, Key
from support.raw import Identity, Queue, Status, nvme
from support.raw.dhchap import Transaction
from support.raw.guards import knock


@pytest.fixture
def disk(tmp_path):
    path = tmp_path / "My Disk.img"
    path.write_bytes(b"d" * 65536)
    return path


@pytest.mark.parametrize("year", [2019, 2024])
@pytest.mark.parametrize(
    ("mark", "newline"), [("", "\n"), ("\N{BYTE ORDER MARK}", "\r\n")], ids=["unix", "windows"]
)
def test_the_published_set_ups_run_as_they_are(target, connect, year, mark, newline):
    port = free_port()
    script = (ROOT / f"test/data/target-{year}.txt").read_text().replace("4420", str(port))
    target.ctl(input=mark + script.replace("\n", newline))
    host = connect(Export("nqn.2018-09.io.spdk:cnode1", "127.0.0.1", port))
    assert (host.namespace().nsze, host.namespace().lbads) == (10240 * 256, 12)


def test_results_are_json_unless_raw(target):
    script = "bdev_null_create 'a \"b' 1 \\\n 512 # a comment\n\n  bdev_null_delete a\\ \\\"b"
    assert target.ctl(input=script).stdout == '"a \\"b"\ntrue\n'
    assert target.ctl("--raw", input=script).stdout == 'a "b\n'


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("bdev_get_bdev", "did you mean 'bdev_get_bdevs'?"),
        ("stauts", "did you mean 'status'?"),
        ("status -s rpc.sock", "option goes before the command"),
        ("bdev_null_create a 1", "BLOCK_SIZE is missing"),
        ("stop", "did you mean 'spdk_kill_instance SIGTERM'"),
        ("bdev_split_create a 2 -s 1k", "no multiple of 1 MiB"),
        ("bdev_null_create a 1Q 512", "a number of MiB"),
        ("bdev_null_create a 1 0", "BLOCK_SIZE must be more than 0"),
        ("bdev_null_delete a b", "'b' is one argument too many"),
        ("nvmf_create_transport -t", "-t needs a value"),
        ("nvmf_create_transport -t tcp -q many", "--max-queue-depth: 'many' is no whole number"),
        ("nvmf_create_transport -t tcp --max 1", "the start of several flags"),
        ("nvmf_create_transport --trtyep tcp", "did you mean --trtype?"),
        ("nvmf_create_transport \N{EN DASH}t tcp", "'\N{EN DASH}t' is one argument too many"),
    ],
)
def test_a_slip_is_named_and_nothing_is_sent(target, line, message):
    assert message in target.ctl(*line.split(), status=2).stderr
    output = target.ctl(input=f"bdev_null_create first 1 512\n# two\n{line}\n", status=2).stderr
    assert "line 3: " in output
    assert message in output
    assert target.rpc("bdev_get_bdevs") == []


def test_a_file_of_commands_stops_at_the_first_failure(target):
    done = target.ctl(input="bdev_null_create a 1 512\nbdev_null_delete b\nbdev_null_delete a\n", status=1)
    assert "line 2: bdev_null_delete: No such device" in done.stderr
    assert len(target.rpc("bdev_get_bdevs")) == 1


def test_a_missing_or_silent_target_is_reported(target):
    assert "start nvmf_tgt" in run(HEDDLECTL, "-s", target.socket.parent / "none", "status", status=1).stderr
    assert (
        "no answer within"
        in target.ctl("-t", "0.05", "bdev_get_bdevs", "-b", "a", "-t", "600000", status=1).stderr
    )


def test_a_call_outlasts_a_stop_and_a_continue(tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "s"
    with (
        socket.create_server(str(path), family=socket.AF_UNIX) as server,
        Process(HEDDLECTL, "-s", path, "rpc_get_methods") as call,
        server.accept()[0] as peer,
    ):
        request = json.loads(peer.recv(4096))
        wait_until(lambda: ") S " in Path(f"/proc/{call.pid}/stat").read_text(), "its wait for the answer")
        with call.frozen():
            pass
        wait_until(lambda: re.search(r"\) [SZ] ", Path(f"/proc/{call.pid}/stat").read_text()))
        peer.sendall(json.dumps({"id": request["id"], "result": ["answer"]}).encode() + b"\n")
        call.wait()
        assert json.loads(call.output) == ["answer"]


def test_load_config_checks_the_whole_file_first(target, tmp_path):
    good = entry("bdev_null_create", name="a", num_blocks=8, block_size=512)
    path = write_config(tmp_path / "c.json", good, entry("bdev_null_create", name="b"))
    assert "subsystems[0].config[1]" in target.ctl("load_config", "-j", path, status=1).stderr
    assert target.rpc("bdev_get_bdevs") == []


def test_every_method_has_help_and_the_reference_is_current(target):
    methods = target.rpc("rpc_get_methods")
    output = run(HEDDLECTL, "--dry-run", input="".join(f"{name} --help\n" for name in methods)).stdout
    assert [line.split()[2] for line in output.splitlines() if line.startswith("Usage: ")] == methods
    reference = run(HEDDLECTL, "--reference").stdout
    assert {line[4:] for line in reference.splitlines() if line.startswith("### ")} == set(methods)
    assert reference == (ROOT / "doc/rpc.md").read_text(), "run: heddlectl --reference > doc/rpc.md"


@pytest.mark.parametrize("command", [[], ["export"]])
def test_help_is_a_command_too(command):
    assert run(HEDDLECTL, "help", *command).stdout == run(HEDDLECTL, *command, "--help").stdout


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("-s sock bdev_malloc_", ["bdev_malloc_create", "bdev_malloc_delete"]),
        ("export --allow", ["--allow-host", "--allow-any-host", "--allow-user"]),
        ("nvmf_create_transport -t T", ["TCP"]),
        ("export di", []),
        ("poo", ["pool"]),
        ("volume re", ["resize", "revert"]),
        ("volume resize tank/a --sh", ["--shrink"]),
    ],
)
def test_bash_completes(typed, offered):
    script = """source "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _heddlectl "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """
    done = run("bash", "-c", script, "bash", ROOT / "app/heddlectl/heddlectl.bash", HEDDLECTL, *typed.split())
    assert done.stdout.split() == offered


def export(target, *arguments, **options):
    """Returns the Export that the printed line leads to, and the line's flags."""
    words = shlex.split(target.ctl("export", *arguments, **options).stdout.splitlines()[0])
    assert words[:4] == ["nvme", "connect", "-t", "tcp"]
    flags = dict(zip(words[4::2], words[5::2], strict=True))
    return Export(flags["-n"], flags["-a"], int(flags["-s"])), flags


@pytest.mark.parametrize("by_nqn", [False, True])
def test_export_makes_a_disk_and_unexport_undoes_it(target, connect, disk, by_nqn):
    target.create_transport()
    before, listen = snapshot(target), f"127.0.0.1:{free_port()}"
    way, _ = export(target, disk.name, "--listen", listen, cwd=disk.parent)
    assert connect(way).io.read(0) == b"d" * 512
    assert export(target, disk, "--listen", listen)[0] == way
    target.ctl("unexport", "--force", way.nqn if by_nqn else disk)
    assert snapshot(target) == before
    assert disk.read_bytes() == b"d" * 65536
    assert "was not exported" in target.ctl("unexport", disk, status=1).stderr


def test_the_names_that_export_derives_never_change():
    """Hosts have the NQN in their own configuration, and unexport finds a saved bdev by its name."""
    space, path = uuid.UUID("6b1d52e7-943a-4c08-b57e-21c90fd3864a"), "/My Disk.img"
    machine_id = Path("/etc/machine-id")
    machine = (machine_id.exists() and machine_id.read_text().strip()) or socket.gethostname()
    requests = run(HEDDLECTL, "--dry-run", "export", path).stdout.split("Request:\n")[1:3]
    bdev, subsystem = (json.loads(request)["params"] for request in requests)
    identity = uuid.uuid5(space, machine + path)
    assert bdev["name"] == f"my_disk.img-{uuid.uuid5(space, path).hex[:8]}"
    assert subsystem["nqn"] == f"nqn.2014-08.org.nvmexpress:uuid:{identity}"
    assert subsystem["serial_number"] == identity.hex[:20].upper()


@pytest.mark.parametrize("flag", ["--nqn", "--allow-host"])
def test_export_names_the_flag_that_has_no_nqn(disk, flag):
    output = run(HEDDLECTL, "--dry-run", "export", disk, flag, "m" * 224, status=1).stderr
    assert output.startswith("heddlectl: export: ") and "223" in output


@pytest.mark.parametrize("flags", [[], ["--listen", "localhost"]])
def test_export_listens_on_loopback_by_default(disk, flags):
    listener = run(HEDDLECTL, "--dry-run", "export", disk, *flags).stdout.split("Request:\n")[-2]
    assert json.loads(listener)["params"]["listen_address"] == {
        "trtype": "TCP",
        "traddr": "127.0.0.1",
        "trsvcid": "4420",
    }


def test_export_to_another_address_demands_a_choice_of_hosts(target, connect, disk):
    listen = ["--listen", f"127.0.0.2:{free_port()}"]
    assert "--allow-host" in target.ctl("export", disk, *listen, status=1).stderr
    way, flags = export(
        target, disk, *listen, "--allow-host", HOST, "--allow-host", HOST + "2", "--nqn", NQN + "'$x"
    )
    assert connect(way, Identity(flags["-q"])).active_namespaces() == [1]
    with Queue(way) as stranger:
        stranger.connect(Identity(), status=Status.CONNECT_INVALID_HOST)


def test_an_export_that_fails_leaves_nothing(target, disk):
    target.create_transport()
    before = snapshot(target)
    with socket.create_server(("127.0.0.1", 0)) as other:
        listen = f"127.0.0.1:{other.getsockname()[1]}"
        assert "in use" in target.ctl("export", disk, "--listen", listen, status=1).stderr
    assert snapshot(target) == before


def test_status_shows_who_uses_what(target, connect):
    assert "Nothing is exported" in target.ctl("status").stdout
    way = target.export("aio", nqn=NQN, serial_number="S1")
    host = connect(way, Identity(HOST))
    host.add_queue()
    rows = [line.split() for line in target.ctl("status").stdout.splitlines() if line.startswith(NQN)]
    assert [row[1:] for row in rows] == [
        ["S1", "any", "1"],
        ["1", "16", "MiB", "512", way.bdev, str(way.path)],
        ["TCP", "127.0.0.1", str(way.port), "-"],
        [str(host.cntlid), "1", "127.0.0.1", HOST],
    ]


@pytest.fixture
def nvmet_config(tmp_path):
    (tmp_path / "disk.img").write_bytes(bytes(65536))
    return json.loads((ROOT / "test/data/nvmet.json").read_text().replace("4420", str(free_port())))


def import_nvmet(target, directory, config, *flags, **options):
    (directory / "nvmet.json").write_text(json.dumps(config))
    return target.ctl("import-nvmet", "nvmet.json", *flags, cwd=directory, **options)


def test_import_nvmet_keeps_identity_access_and_ana(target, connect, tmp_path, nvmet_config):
    (subsystem,), (port,) = nvmet_config["subsystems"], nvmet_config["ports"]
    subsystem["attr"] |= {"allow_any_host": "0", "serial": "0123abcd  ", "cntlid_min": "7"}
    subsystem["allowed_hosts"] = [HOST]
    subsystem["namespaces"][0] |= {"nsid": 40, "ana": {"grpid": "2"}}
    subsystem["namespaces"].append({"nsid": 2, "enable": 0, "device": {"path": "gone"}})
    port["ana_groups"] = [{"grpid": 2, "ana": {"state": "non-optimized"}}]
    port["referrals"] = [{"name": "r", "enable": 1, "addr": port["addr"] | {"traddr": "127.0.0.9"}}]
    assert "namespace 2 of" in import_nvmet(target, tmp_path, nvmet_config, "--assume-no-keys").stderr
    way = Export(subsystem["nqn"], "127.0.0.1", int(port["addr"]["trsvcid"]))
    host = connect(way, Identity(HOST))
    assert (host.cntlid, host.controller.sn.strip(), host.controller.mn.strip()) == (7, b"0123abcd", b"Linux")
    assert host.active_namespaces() == [40]
    namespace = host.namespace(40)
    assert 1 << namespace.lbads == min(os.stat(tmp_path / "disk.img").st_blksize, 4096)
    assert (host.descriptors(40)[3], namespace.nguid, namespace.anagrpid) == (
        uuid.UUID(UUID).bytes,
        bytes(16),
        2,
    )
    assert (
        target.rpc("nvmf_subsystem_get_listeners", nqn=way.nqn)[0]["ana_states"][1]["ana_state"]
        == "non_optimized"
    )
    assert len(target.rpc("nvmf_discovery_get_referrals")) == 1
    with Queue(way) as stranger:
        stranger.connect(Identity(), status=Status.CONNECT_INVALID_HOST)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("subsystems.0.namespaces.0.device.path", "gone.img", "subsystems[0]: namespaces[0]: cannot find"),
        ("subsystems.0.attr.allow_any_host", "no", "'allow_any_host' must be 0 or 1"),
        ("subsystems.0.attr.pi_enable", "1", "'pi_enable' is not supported"),
        ("subsystems.0.passthru", [{"enable": 1}], "'passthru' is not supported"),
        ("subsystems.0.allowed_hosts", [HOST], "dhchap_key"),
        ("ports.0.addr.treq", "required", "ports[0]: 'addr.treq'"),
        ("ports.0.addr.trtype", "fc", "'addr.trtype' must be tcp or rdma, not 'fc'"),
        ("subsystems.0.attr.serial", 1234, "'serial' must be a string"),
        ("subsystems.0.namespaces.0.device.nguid", 0, "'nguid' must be a string"),
        ("ports.0.addr.trsvcid", "port", "trsvcid"),
    ],
)
def test_import_nvmet_takes_all_or_nothing(target, tmp_path, nvmet_config, path, value, message):
    target.create_transport()
    before = snapshot(target)
    nvmet_config["hosts"] = [{"nqn": HOST, "dhchap": {"key": "DHHC-1:00:secret:"}}]
    *parents, name = path.split(".")
    place = nvmet_config
    for part in parents:
        place = place[int(part) if part.isdigit() else part]
    place[name] = value
    output = import_nvmet(target, tmp_path, nvmet_config, status=1).stderr
    assert message in output
    assert "secret" not in output
    assert snapshot(target) == before


@pytest.fixture
def keys(tmp_path, nvmet_config):
    """Gives a host of two subsystems its own key and the controller's."""
    keys = Key(tmp_path, 1), Key(tmp_path)
    (tmp_path / "keys").mkdir()
    nvmet_config["hosts"] = [
        {"nqn": HOST, "dhchap": {"key": "", "ctrl_key": "", "hash": "hmac(sha256)"}},
        {"nqn": HOST_NQN, "dhchap": {"key": keys[0].text + "\n", "ctrl_key": keys[1].text}},
    ]
    first = nvmet_config["subsystems"][0]
    first |= {"attr": {"allow_any_host": "0"}, "allowed_hosts": [HOST, HOST_NQN]}
    nvmet_config["subsystems"].append(first | {"nqn": NQN, "namespaces": []})
    return keys


def test_import_nvmet_keeps_the_hosts_keys(target, connect, tmp_path, nvmet_config, keys, cleanup):
    assert "--key-dir" in import_nvmet(target, tmp_path, nvmet_config, status=1).stderr
    planned = target.ctl("--dry-run", "import-nvmet", "nvmet.json", "--key-dir", "keys", cwd=tmp_path).stdout
    assert (planned.count("keyring_file_add_key"), "DHHC" in planned) == (2, False)
    assert not list((tmp_path / "keys").iterdir())
    import_nvmet(target, tmp_path, nvmet_config, "--key-dir", "keys")
    target.kill()
    import_nvmet(target.start(), tmp_path, nvmet_config, "--key-dir", "keys")
    assert [path.stat().st_mode & 0o777 for path in (tmp_path / "keys").iterdir()] == [0o600, 0o600]
    (port,) = nvmet_config["ports"]
    way = Export(port["subsystems"][0], "127.0.0.1", int(port["addr"]["trsvcid"]))
    admin, query = knock(cleanup, way), nvme.property_get(nvme.Property.VS)
    admin.execute(query, status=Status.AUTHENTICATION_REQUIRED)
    Transaction(admin, HOST_NQN, *keys).run()
    admin.execute(query)
    assert connect(way, Identity(HOST)).active_namespaces() == [1]


@pytest.mark.parametrize(
    "hosts", [[], [{"nqn": HOST}], [{"nqn": HOST, "dhchap": {"key": 1, "ctrl_key": ""}}]], ids=str
)
def test_import_nvmet_refuses_a_host_that_may_have_had_a_key(target, tmp_path, nvmet_config, hosts):
    nvmet_config["hosts"] = hosts
    nvmet_config["subsystems"][0] |= {"attr": {"allow_any_host": "0"}, "allowed_hosts": [HOST]}
    before = snapshot(target)
    refusal = import_nvmet(target, tmp_path, nvmet_config, status=1).stderr
    assert "allowed_hosts[0]: " in refusal
    assert "--assume-no-keys" in refusal
    assert snapshot(target) == before


def test_a_failed_import_leaves_no_key_and_replaces_none(target, tmp_path, nvmet_config, keys):
    target.create_transport()
    before = snapshot(target)
    nvmet_config["ports"][0]["addr"]["trsvcid"] = "port"
    assert "trsvcid" in import_nvmet(target, tmp_path, nvmet_config, "--key-dir", "keys", status=1).stderr
    assert (snapshot(target), target.rpc("keyring_get_keys")) == (before, [])
    assert not list((tmp_path / "keys").iterdir())

    nvmet_config["ports"] = []
    import_nvmet(target, tmp_path, nvmet_config, "--key-dir", "keys")
    target.kill()
    nvmet_config["hosts"][1]["dhchap"]["ctrl_key"] = Key(tmp_path).text
    output = import_nvmet(target.start(), tmp_path, nvmet_config, "--key-dir", "keys", status=1).stderr
    assert "File exists" in output
    assert {path.read_text() for path in (tmp_path / "keys").iterdir()} == {key.text for key in keys}


def test_columns_line_up_after_wide_and_combining_characters(target):
    names = {"plain": 5, "\u65e5\u672c\u8a9e": 6, "e\u0301": 1}  # With their widths.
    export = target.export("null")
    for name in names:
        target.rpc("bdev_null_create", name=name, num_blocks=8, block_size=512)
        target.add_namespace(export.nqn, name)
    lines = target.ctl("status").stdout.splitlines()
    starts = set()
    for name, width in names.items():
        ((before, _, after),) = [line.partition(name) for line in lines if name in line]
        assert after.strip()
        starts.add(len(before) + width + len(after) - len(after.lstrip()))
    assert len(starts) == 1, lines

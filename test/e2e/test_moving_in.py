"""What people bring from nvmet and from SPDK's earlier releases."""

import json
import re

import pytest

from support import HEDDLECTL, Export, MiB, free_port, run, spdk_rpc
from support.control import HOST, NQN, UUID, address, entry, failed_start, refusal, spdk, write_config
from support.keys import Key
from support.paths import NVMF_TGT
from support.raw import Identity
from support.tls import tls_key

TRANSPORT = entry("nvmf_create_transport", trtype="TCP")
SUBSYSTEM = entry("nvmf_create_subsystem", nqn=NQN)


@pytest.fixture
def nvmet(tmp_path):
    """A file of nvmetcli's, with its one subsystem and its one port."""
    (tmp_path / "disk").write_bytes(bytes(MiB))
    namespace = {"nsid": 1, "enable": 1, "device": {"path": str(tmp_path / "disk"), "uuid": UUID}}
    subsystem = {"nqn": "backups", "attr": {}, "allowed_hosts": ["client7"], "namespaces": [namespace]}
    port = {"addr": address(free_port()), "subsystems": ["backups"]}
    return {"hosts": [], "subsystems": [subsystem], "ports": [port]}, subsystem, port


def import_nvmet(target, config, *options, status=0):
    path = target.directory / "nvmet.json"
    path.write_text(json.dumps(config))
    return target.ctl(*options, "import-nvmet", path, "--assume-no-keys", status=status)


@pytest.mark.parametrize("name", ["backups", f"nqn.volumes-{UUID}", "my 'backups' é"])
def test_a_name_that_nvmet_takes_works_everywhere(make_target, connect, tmp_path, nvmet, name):
    config, subsystem, port = nvmet
    target, gateway, host = make_target("--state-dir", tmp_path / "state"), make_target(), f"host of {name}"
    subsystem |= {"nqn": name, "allowed_hosts": [host]}
    port["subsystems"] = [name]
    import_nvmet(target, config, "--dry-run")
    import_nvmet(target, config)
    key = Key(tmp_path)
    for each in (target, gateway):
        each.rpc("keyring_file_add_key", name="key", path=str(key.path))
    assert connect(Export(name, "127.0.0.1", int(port["addr"]["trsvcid"])), Identity(host)).namespace().nsze
    target.rpc("nvmf_subsystem_set_keys", nqn=name, host=host, dhchap_key="key")
    target.kill()
    target.start()
    way = port["addr"] | {"subnqn": name, "hostnqn": host, "dhchap_key": "key"}
    assert gateway.rpc("bdev_nvme_attach_controller", name="N", **way) == ["Nn1"]
    assert gateway.rpc("bdev_nvme_get_controllers")[0]["ctrlrs"][0]["trid"]["subnqn"] == name
    gateway.rpc("bdev_nvme_detach_controller", name="N", subnqn=name)
    assert name in target.ctl("status").stdout


def test_a_port_on_every_ipv6_address_takes_ipv4_too(target, connect, nvmet):
    config, _, port = nvmet
    port["addr"] |= {"adrfam": "ipv6", "traddr": "::"}
    import_nvmet(target, config)
    for each in ("::1", "127.0.0.1"):
        connect(Export("backups", each, int(port["addr"]["trsvcid"])), Identity("client7"))


def second_namespace(subsystem):
    subsystem["namespaces"].append({"nsid": 2, "enable": 1, "device": subsystem["namespaces"][0]["device"]})


FAULTS = {
    "223": lambda subsystem, port: subsystem.update(allowed_hosts=["h" * 224]),
    "serial_number": lambda subsystem, port: subsystem["attr"].update(serial="é"),
    "cntlid": lambda subsystem, port: subsystem["attr"].update(cntlid_min="9", cntlid_max="8"),
    "max_namespaces": lambda subsystem, port: subsystem["namespaces"][0].update(nsid=70000),
    "uuid": lambda subsystem, port: subsystem["namespaces"][0]["device"].update(uuid="12"),
    "another namespace": lambda subsystem, port: second_namespace(subsystem),
    "trsvcid": lambda subsystem, port: port["addr"].update(trsvcid="70000"),
    "192.0.2.1": lambda subsystem, port: port["addr"].update(traddr="192.0.2.1"),
    "ana_state": lambda subsystem, port: port.update(ana_groups=[{"grpid": 1, "ana": {"state": "change"}}]),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_the_dry_run_of_an_import_refuses_what_the_real_run_does(target, nvmet, cause):
    config, subsystem, port = nvmet
    FAULTS[cause](subsystem, port)
    assert cause in import_nvmet(target, config, "--dry-run", status=1).stderr
    assert cause in import_nvmet(target, config, status=1).stderr


@pytest.mark.parametrize("way", ["-c", "load_config", "apply"])
def test_what_earlier_releases_of_spdk_tgt_saved_loads(make_target, connect, tmp_path, way):
    port = free_port()
    older_address = {"transport": "TCP", "traddr": "127.0.0.1", "trsvcid": str(port)}
    config = write_config(
        tmp_path / "old.json",
        entry("accel_set_module", module=0),
        entry(
            "sock_impl_set_options", impl_name="posix", enable_zerocopy_send=False, enable_placement_id=False
        ),
        entry("bdev_set_options", small_buf_pool_size=8191, large_buf_pool_size=1023),
        entry("fsdev_set_opts", fsdev_io_pool_size=65535),
        entry("iscsi_set_options", max_sessions=128),
        {"_comment": "The disk"},
        entry("bdev_null_create", name="null", num_blocks=8, block_size=512, _comment="x")
        | {"_comment": "y"},
        entry("nvmf_create_transport", trtype="TCP", max_io_size=8 * MiB, max_aq_depth=16),
        entry("nvmf_create_subsystem", nqn=NQN, allow_any_host=True),
        entry("nvmf_subsystem_add_listener", nqn=NQN, listen_address=older_address),
        entry("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "null", "nsid": 40}),
    )
    target = make_target("--state-dir", tmp_path / "state", *(["-c", config] if way == "-c" else []))
    arguments = {"load_config": ["load_config", "-j", config], "apply": ["apply", config]}
    output = target.log if way == "-c" else target.ctl(*arguments[way]).stderr
    assert "config[4]: iscsi_set_options is skipped" in output
    assert connect(Export(NQN, "127.0.0.1", port)).active_namespaces() == [40]
    (transport,) = target.rpc("nvmf_get_transports")
    assert (transport["max_io_size"], transport["max_aq_depth"]) == (4 * MiB, 32)
    assert "max_aq_depth 16 is out of range, so 32 is used" in target.log


@pytest.mark.parametrize("way", ["-c", "load_config", "script"])
def test_the_ssl_implementation_makes_listeners_demand_tls(make_target, tmp_path, way):
    key, export = tls_key(tmp_path), Export(NQN, "127.0.0.1", free_port())
    config = write_config(
        tmp_path / "tls.json",
        entry("sock_set_default_impl", impl_name="ssl"),
        TRANSPORT,
        SUBSYSTEM,
        entry("nvmf_subsystem_add_listener", nqn=NQN, listen_address=export.listen_address),
        entry("nvmf_subsystem_add_host", nqn=NQN, host=HOST, psk=str(key.path)),
    )
    target = make_target(*{"-c": ["-c", config], "load_config": [], "script": ["--wait-for-rpc"]}[way])
    if way == "load_config":
        target.ctl("load_config", "-j", config)
    elif way == "script":
        script = f"""sock_set_default_impl -i ssl
            sock_impl_set_options -i ssl --tls-version 13
            framework_start_init
            keyring_file_add_key key {key.path}
            nvmf_create_transport -t tcp
            nvmf_create_subsystem {NQN}
            nvmf_subsystem_add_listener {NQN} -t tcp -a 127.0.0.1 -s {export.port}
            nvmf_subsystem_add_host {NQN} {HOST} --psk key"""
        spdk(target, input=re.sub(r"\n +", "\n", script))
    client, path = make_target(), export.listen_address | {"name": "N", "subnqn": NQN, "hostnqn": HOST}
    assert "give psk" in refusal(client, "bdev_nvme_attach_controller", **path).message
    client.rpc("keyring_file_add_key", name="key", path=str(key.path))
    client.rpc("bdev_nvme_attach_controller", **path, psk="key")


def test_what_bears_on_access_is_refused_and_a_check_names_every_entry(tmp_path):
    config = write_config(
        tmp_path / "c.json",
        entry("sock_impl_set_options", impl_name="ssl", psk_key="1234567890ABCDEF"),
        entry("iscsi_create_target_node", name="disk"),
        entry("bdev_aio_create", name="a", filename="/no/such.img"),
        entry("vmd_enable"),
    )
    output = failed_start(tmp_path, "--check", "-c", config)
    assert sorted(re.findall(r"config\[(\d)]", output)) == ["0", "1", "2", "3"]
    assert "4 entries are wrong" in output and "1234567890" not in output


def test_an_ini_file_may_have_tuning_sections_and_others_name_the_way(tmp_path):
    (config := tmp_path / "old.conf").write_text("[Global]\n[Ioat]\nEnable No\n[Nvme]\n")
    run(NVMF_TGT, "--check", "-c", config, "--master-core", "0", "--pci-whitelist", "0000:04:00.0")
    config.write_text("[Global]\nNoPci Yes\n")
    assert "give nvmf_tgt -u" in failed_start(tmp_path, "--check", "-c", config)
    config.write_text("[Global]\n[Subsystem1]\n")
    assert "save_config" in failed_start(tmp_path, "--check", "-c", config)


def test_a_script_may_name_its_client_and_tune_what_is_absent(target):
    script = (
        f"sudo ./scripts/rpc.py -s {target.socket} ioat_scan_accel_module\nrpc.py bdev_null_create n 1 512\n"
    )
    assert "ioat_scan_accel_module is skipped" in target.ctl(input=script).stderr
    spdk(target, "dsa_scan_accel_module")
    assert "dsa_scan_accel_module is skipped" in target.log
    other = target.ctl(input="rpc.py -s /other.sock bdev_null_delete n\n", status=2).stderr
    assert "is for the socket /other.sock" in other
    assert [bdev["name"] for bdev in target.rpc("bdev_get_bdevs")] == ["n"]


def test_each_method_of_spdk_is_either_served_or_listed_as_lacking(target):
    table = run(HEDDLECTL, "--reference").stdout.split("## SPDK's methods that Heddle lacks")[1]
    listed = [name for row in re.findall(r"(?m)\| ([a-z0-9_ ]+) \|$", table) for name in row.split()]
    served = set(target.rpc("rpc_get_methods", include_aliases=True))
    assert len(listed) == len(set(listed)) > 100
    assert not served & set(listed)
    sources = spdk_rpc().parents[1].glob("lib/*/site-packages/spdk/cli/*.py")
    theirs = {name for path in sources for name in re.findall(r"args\.client\.(\w+)\(", path.read_text())}
    assert len(theirs) > 200
    assert {name for name in theirs - served - set(listed) if not name.startswith("bdev_rbd_")} == set()
    error = refusal(target, "bdev_crypto_create")
    assert error.code == -32601 and "a method of SPDK that Heddle lacks" in error.message
    assert "a method of SPDK that Heddle lacks" in target.ctl("bdev_crypto_create", status=2).stderr

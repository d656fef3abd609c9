"""SPDK's own client, and the files that it saves."""

import json
import re

import pytest

from support import DISCOVERY_NQN, HEDDLECTL, ROOT, Export, free_port, run, spdk_rpc
from support.control import HOST, NQN, UUID, snapshot, spdk, without_identifiers
from support.raw import Identity


def requests(output):
    return [json.loads(text) for text in output.split("Request:\n")[1:]]


def test_heddlectl_sends_what_spdk_rpc_prints_for_every_flag_of_every_shared_method(target):
    methods = target.rpc("rpc_get_methods")
    script = run(spdk_rpc().with_name("python3"), "-I", ROOT / "test/support/spdk_lines.py", *methods).stdout
    lines = script.splitlines()
    assert all(name.startswith("heddle_") for name in set(methods) - {line.split()[0] for line in lines})
    expected = requests(spdk(target, "--dry-run", input=script).stdout)
    sent = requests(target.ctl("--dry-run", input=script).stdout)
    assert len(lines) > 500
    differences = {}
    for line, theirs, ours in zip(lines, expected, sent, strict=True):
        if "timeout" in ours["params"]:  # In a file of commands, spdk-rpc's own -t overwrites this one.
            theirs.update(requests(spdk(target, "--dry-run", *line.split()).stdout)[0])
        if theirs["method"] == "bdev_aio_create" and not theirs["params"]["fallocate"]:
            del theirs["params"]["fallocate"]  # heddlectl leaves it to the target's default.
        if ours != theirs:
            differences[line] = ours, theirs
    assert not differences, "\n".join(map(str, differences.items()))


def test_flags_may_be_joined_cut_and_mixed_with_positionals(target):
    script = f"nvmf_create_subsystem -arm8 {NQN} --ser=S\nbdev_malloc_create 1 -bM 512\n"
    expected = requests(spdk(target, "--dry-run", input=script).stdout)
    assert requests(run(HEDDLECTL, "--dry-run", input=script).stdout) == expected
    assert len(expected) == 2


def test_spdk_rpc_sets_a_disk_up_and_reads_it_back(target, connect):
    port = free_port()
    script = (ROOT / "test/data/target-2024.txt").read_text().replace("4420", str(port))
    assert (
        spdk(target, input=script.replace("nvmf_subsystem_create", "nvmf_create_subsystem")).stdout
        == "Nvme0n1\nNvme1n1\n"
    )
    assert json.loads(spdk(target, "nvmf_get_subsystems").stdout) == target.rpc("nvmf_get_subsystems")
    assert connect(Export("nqn.2018-09.io.spdk:cnode2", "127.0.0.2", port)).namespace().nsze == 131072
    assert "No such device" in spdk(target, "bdev_get_bdevs", "-b", "none", status=1).stdout


@pytest.mark.parametrize("way", ["-c", "spdk-rpc", "heddlectl"])
@pytest.mark.parametrize("name", ["spdk-saved.json", "spdk-batched.json"])
def test_a_file_saved_by_spdk_loads(make_target, connect, tmp_path, way, name):
    """SPDK v26.05 saved the first. The second is made up, with a batch and other builds' sections."""
    port, path = free_port(), tmp_path / "saved.json"
    path.write_text((ROOT / "test/data" / name).read_text().replace("4420", str(port)))
    target = make_target(*{"-c": ["-c", path], "spdk-rpc": ["--wait-for-rpc"], "heddlectl": []}[way])
    if way == "spdk-rpc":
        assert spdk(target, "load_config", "-j", path).stdout == ""
    elif way == "heddlectl":
        assert "nvmf_set_crdt is skipped" in target.ctl("load_config", input=path.read_text()).stderr
    host = connect(Export(NQN, "127.0.0.1", port), Identity(HOST))
    assert host.active_namespaces() == [1, 2]
    # It is a RAM disk, and a file is loaded at every start.
    assert (host.namespace().nguid.hex() == UUID.replace("-", "")) == (way == "spdk-rpc")
    assert any(host.namespace().eui64) == (way == "spdk-rpc")
    assert target.rpc("bdev_get_bdevs", name="Null0")[0]["assigned_rate_limits"]["rw_ios_per_sec"] == 20000
    if name == "spdk-saved.json":
        layered = Export("nqn.2016-06.io.spdk:cnode2", "127.0.0.1", port)
        assert connect(layered, Identity(HOST)).active_namespaces() == [1, 2]
        assert connect(layered).active_namespaces() == [1]


def everything(target, directory):
    """Command lines that take every option off its default."""
    (directory / "disk.img").write_bytes(bytes(65536))
    listener = f"{NQN} -t tcp -f ipv4 -a 127.0.0.1 -s {free_port()}"
    return f"""
        nvmf_set_config -m [{target.cores[0]}] -d transport,svcid \
            --dhchap-digests sha384 --dhchap-dhgroups ffdhe2048
        nvmf_set_max_subsystems -x 9
        nvmf_set_crdt -t3 3
        nvmf_set_crdt -t1 1 -t2 2
        iobuf_set_options --small-pool-count 999 --large-pool-count 99 \
            --small-bufsize 4096 --large-bufsize 65536
        sock_set_default_impl -i uring
        sock_impl_set_options -i posix -r 1 -s 2 --quickack --no-recv-pipe
        accel_set_options --task-count 5
        bdev_set_options -p 7 --no-auto-examine
        framework_start_init
        bdev_nvme_set_hotplug --no-hotplug -r 5
        bdev_raid_set_options -w 2
        framework_set_scheduler dynamic -p 5
        bdev_null_create Null 8 4096 -p 8192 -a 1 -g 2 -s 3 -c 4 -r 5
        bdev_null_resize Null 16
        bdev_malloc_create -b Ram 1 4096 -u {UUID} -p 8192 -o 8 -n 0
        bdev_aio_create {directory}/disk.img File 4096 -r --fallocate --no-wait -u {UUID[:-1]}0
        bdev_set_qos_limit Ram --w-mbytes-per-sec 4 --r-mbytes-per-sec 3
        bdev_set_qos_limit Ram --rw-ios-per-sec 1000 --rw-mbytes-per-sec 2
        nvmf_create_transport -t tcp -q 64 -m 8 -c 8192 -i 65536 -a 32 -o -y 3 --kas 7 --min-kato 900 \
            --masked-oncs nvmcpys --masked-fuses all -r -s 64 -w -l 5 -z -x 2 -n 5 -u 8192
        nvmf_discovery_add_referral -t tcp -a 127.0.0.9 -s 8009 -k -n {NQN}9
        nvmf_create_subsystem {NQN} -s Serial -d Model -m 6 -r -i 10 -I 20 --dmrsl 64 --wzsl 3
        nvmf_subsystem_allow_any_host {NQN} --allow-any-host
        nvmf_subsystem_add_listener {listener} -n non_optimized -S posix
        nvmf_subsystem_listener_set_ana_state {listener} -n inaccessible -g 5
        nvmf_subsystem_listener_set_ana_state {listener} -n optimized -g 2
        nvmf_subsystem_add_ns {NQN} File -n 4 -u {UUID[:-1]}1 -g {"AB" * 16} -e {"CD" * 8} \
            -a 2 -i -p {directory}/ptpl
        nvmf_subsystem_add_ns {NQN} Ram
        nvmf_subsystem_set_ns_ana_group {NQN} 1 5
        nvmf_ns_add_host {NQN} 4 {HOST}
        nvmf_subsystem_add_host {NQN} {HOST}
        nvmf_subsystem_allow_any_host {DISCOVERY_NQN} --no-allow-any-host
        nvmf_subsystem_add_host {DISCOVERY_NQN} {HOST}
        nvmf_subsystem_add_listener discovery -t tcp -a 127.0.0.2 -s {free_port()}
    """


def test_save_load_save_gives_the_same_bytes_with_every_option_off_its_default(make_target, tmp_path):
    target = make_target(start=False).start("--wait-for-rpc", "--state-dir", tmp_path / "state")
    spdk(target, input=everything(target, tmp_path))

    def without_examine(text):
        """heddlectl load_config adds that to the bdev of a namespace."""
        return re.sub(r'"examine": false,\s+', "", text)

    def lasting():
        shown = json.loads(without_examine(json.dumps(snapshot(target))))
        return shown | {"subsystems": without_identifiers(shown["subsystems"], "Ram")}

    saved, live = spdk(target, "save_config").stdout, lasting()
    assert target.ctl("save_config").stdout == saved
    assert target.ctl("save_config", "-s", "bdev").stdout == spdk(target, "save_config", "-s", "bdev").stdout
    path = tmp_path / "saved.json"
    path.write_text(saved)
    ways = [
        lambda: spdk(target.start("--wait-for-rpc"), "load_config", "-j", path),
        lambda: target.start("--wait-for-rpc").ctl("load_config", "-j", path),
        lambda: target.start("-c", path),
        lambda: target.start("--state-dir", tmp_path / "state"),
    ]
    for load in ways:
        target.kill()
        load()
        assert without_examine(target.ctl("save_config").stdout) == saved
        assert lasting() == live


def test_one_section_is_saved_and_loaded(make_target):
    first, second = make_target(), make_target()
    first.create_bdev("null")
    saved = first.ctl("save_subsystem_config", "-n", "bdev").stdout
    assert spdk(first, "save_subsystem_config", "-n", "bdev").stdout == saved
    second.ctl("load_subsystem_config", input=saved)
    assert second.rpc("bdev_get_bdevs") == first.rpc("bdev_get_bdevs")

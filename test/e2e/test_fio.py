"""The distribution's fio with our engine, on our target."""

import itertools
import os
import signal

import pytest

from support import Export, KiB, MiB, free_port, run, wait_until
from support.backends import export_failing, export_slow, statistics
from support.fio import ENGINE, VERIFY_ON, Fio, attach, config_text, filename
from support.raw.nvme import Admin, Io
from support.scripted_target import ScriptedTarget, ignore

ENDLESS = {"rw": "randread", "iodepth": 8, "time_based": 1, "runtime": 200}
NOBODY = Export("nqn.2016-06.io.spdk:nobody", "127.0.0.1", 1)


@pytest.fixture
def fio(tmp_path):
    return Fio(tmp_path)


def wait_for_io(target, export, process, kind="read"):
    key = f"num_{kind}_ops"
    before = statistics(target, export)[key]
    wait_until(lambda: not process.running or statistics(target, export)[key] > before + 50, "I/O")
    assert process.running, process.output


@pytest.mark.parametrize(
    "options",
    [
        {"bs": 512, "iodepth": 1, "size": "256k"},
        {"bsrange": "512-300k", "digest_enable": "BOTH"},
        {"iodepth": 1024},
        {
            "iodepth": 64,
            "iodepth_batch": 16,
            "iodepth_batch_complete_min": 5,
            "iodepth_batch_complete_max": 40,
        },
        {"iodepth_batch_complete_min": 0, "iodepth_batch_complete_max": 0},
        {"verify_async": 2, "create_serialize": 0, "iomem_align": 4},
        {"enable_interrupts": 1, "sync": 1},
        {"thread": 0, "numjobs": 3, "size": "2M", "offset_increment": "2M"},
    ],
    ids=",".join,
)
def test_verify_passes(target, fio, options):
    fio.verify(filename=filename(target.export(size=8 * MiB)), **options)


def test_verify_passes_with_blocks_of_128_mib(target, fio):
    export = target.export(size=256 * MiB, block_size=4096)
    (job,) = fio.verify(filename=filename(export), bs="128M", iodepth=2)
    assert job["write"]["total_ios"] == 2


def test_32_jobs_verify_on_16_subsystems(make_target, fio):
    target = make_target(cores=2)
    exports = [target.export(size=2 * MiB) for _ in range(16)]
    config = fio.config(*(attach(f"Nvme{index}", export) for index, export in enumerate(exports)))
    jobs = [{"filename": f"Nvme{index}n1"} for index in range(16)]
    assert len(fio.verify(*jobs, spdk_json_conf=config, numjobs=2, size="1M", offset_increment="1M")) == 32
    assert [statistics(target, export)["bytes_written"] for export in exports] == [2 * MiB] * 16


def test_threads_and_processes_mix(target, fio):
    jobs = [{"thread": 1, "rate_iops": 500}, {"thread": 0, "offset": "1M", "startdelay": "200ms"}]
    fio.verify(*jobs, filename=filename(target.export()), size="1M")


def ini_text(*exports):
    lines = [f'TransportId "{export.trid}" Nvme{index}' for index, export in enumerate(exports)]
    return "\ufeff" + "\r\n".join(["# Two disks", "[Nvme]", *lines, "RetryCount 4", "HotplugEnable No", ""])


@pytest.mark.parametrize("form", ["spdk_json_conf JSON", "spdk_conf JSON", "spdk_conf INI"])
def test_the_job_of_spdks_reports_runs(target, fio, tmp_path, form):
    exports = [target.export("null"), target.export("null", address="127.0.0.2")]
    option, syntax = form.split()
    entries = [attach(f"Nvme{index}", export, trtype="tcp") for index, export in enumerate(exports)]
    (tmp_path / "bdevs").write_text(ini_text(*exports) if syntax == "INI" else config_text(*entries))
    shared = {
        "group_reporting": 1,
        "direct": 1,
        "norandommap": 1,
        "rw": "randrw",
        "rwmixread": 70,
        "bs": "4k",
    }
    shared |= {"iodepth": 192, "time_based": 1, "ramp_time": "100ms", "runtime": "300ms", "numjobs": 2}
    jobs = [{"filename": ["Nvme0n1", "Nvme1n1"]}, {"filename": "Nvme1n1"}]
    (group,) = fio.run(*jobs, **{option: "bdevs"}, **shared)
    assert group["read"]["total_ios"] > group["write"]["total_ios"] > 0
    assert all(statistics(target, export)["num_write_ops"] for export in exports)


def test_a_star_means_every_namespace_and_a_pipe_will_do_for_the_configuration(target, fio, tmp_path):
    first, second = target.export(size=MiB), target.export(size=2 * MiB, block_size=4096)
    target.add_namespace(first.nqn, target.create_bdev(size=4 * MiB)[0], nsid=7)
    tuning = [{"method": "bdev_set_options", "params": {"bdev_io_pool_size": 65535}}]
    tuning += [{"method": "iobuf_set_options"}, {"method": "bdev_wait_for_examine"}]
    os.mkfifo(tmp_path / "pipe")
    with fio.start(spdk_json_conf="pipe", filename="*", rw="write", bs="64k", thread=0) as process:
        (tmp_path / "pipe").write_text(config_text(*tuning, attach("A", first), attach("An", second)))
        process.wait()
    assert fio.report()[0]["write"]["io_bytes"] == 7 * MiB


def test_without_subnqn_and_ns_the_only_subsystem_is_taken(target, fio):
    export = target.export(size=MiB, address="::1", namespace={"nsid": 3})
    name = filename(export, subnqn=None, ns=None)
    fio.verify(filename=name)
    target.export(address="::1", port=export.port)
    assert "there are several subsystems" in fio.fail(filename=name)


@pytest.mark.parametrize("name", ["spdk", "spdk_bdev"])
def test_a_preloaded_engine_answers_to_spdks_names(target, fio, name):
    fio.environment["LD_PRELOAD"] = f"{fio.environment.get('LD_PRELOAD', '')} {ENGINE}"
    fio.verify(ioengine=name, filename=filename(target.export(size=MiB)), spdk_mem=512, exec_prerun="true")


def test_data_and_trims_land_at_their_offsets(target, fio):
    export = target.export("aio", size=MiB, bdev={"fallocate": True})
    write = {"rw": "write", "buffer_pattern": "0x5a", "offset": "64k", "size": "256k", "fsync": 8}
    trim = {"stonewall": 1, "rw": "trim", "offset": "128k", "size": "64k"}
    written, trimmed = fio.run(write, trim, filename=filename(export), iodepth=4, end_fsync=1)
    assert written["sync"]["total_ios"] >= 7 and trimmed["trim"]["io_bytes"] == 64 * KiB
    expected = bytes(64 * KiB) + b"\x5a" * 64 * KiB + bytes(64 * KiB) + b"\x5a" * 128 * KiB
    assert export.path.read_bytes() == expected.ljust(MiB, b"\0")


def test_a_byte_flipped_in_the_backing_file_fails_verify(target, fio):
    export = target.export("aio", size=MiB)
    fio.verify(filename=filename(export))
    check = {"filename": filename(export), "rw": "read", "verify": "crc32c", "iodepth": 16}
    fio.run(**check)
    with export.path.open("r+b") as disk:
        os.pwrite(disk.fileno(), bytes([os.pread(disk.fileno(), 1, 500_000)[0] ^ 1]), 500_000)
        os.fsync(disk)
    assert "verify failed at file" in fio.fail(**check)


@pytest.mark.parametrize("size", [4 * MiB, pytest.param(256 * MiB, marks=pytest.mark.full)])
def test_verify_outlives_ten_kills_of_the_target(target, fio, size):
    export = target.export("aio", size=size)
    with fio.start(filename=filename(export), **VERIFY_ON) as process:
        for _ in range(10):
            wait_for_io(target, export, process, "write")
            wait_until(lambda: not process.running or statistics(target, export)["bytes_read"] >= size // 4)
            target.restart()
        wait_for_io(target, export, process)
        process.send_signal(signal.SIGINT)
        process.wait(status=None)
        assert process.output.count("path up") == 10, process.output
    (job,) = fio.report()
    assert job["error"] == 0 and job["read"]["io_bytes"] >= 10 * size // 4


def test_a_second_entry_of_one_name_is_a_second_path(target, fio):
    first = target.export("null")
    second = target.listen(first.nqn)
    policy = {"name": "Nvme0n1", "policy": "active_active", "selector": "queue_depth"}
    config = fio.config(
        attach("Nvme0", first),
        attach("Nvme0", second),
        {"method": "bdev_nvme_set_multipath_policy", "params": policy},
    )
    with fio.start(spdk_json_conf=config, filename="Nvme0n1", **ENDLESS) as process:
        wait_for_io(target, first, process)
        target.rpc("nvmf_subsystem_remove_listener", nqn=first.nqn, listen_address=first.listen_address)
        wait_until(lambda: "path down" in process.output, "the path to fail")
        wait_for_io(target, first, process)


@pytest.mark.parametrize("pause", [3, pytest.param(25, marks=pytest.mark.full)])
def test_an_idle_job_keeps_its_controller(target, fio, pause):
    """In either form the pause outlasts the keep-alive time that the target grants, and a quarter more."""
    target.create_transport(min_kato=2000)
    options = {"keep_alive_timeout_ms": 2000} if pause == 3 else {}
    options |= {"ctrlr_loss_timeout_sec": 0, "thinktime": f"{pause}s", "thinktime_blocks": 2, "size": "12k"}
    (job,) = fio.run(filename=filename(target.export("null")), thread=0, **options)
    assert job["read"]["total_ios"] == 3 and job["job_runtime"] >= pause * 1000


def test_the_latency_at_depth_1_includes_the_disks_and_fits_the_run_time(target, fio):
    (job,) = fio.run(filename=filename(export_slow(target, read=0.002)), size="200k")
    read = job["read"]
    assert read["slat_ns"]["N"] == read["clat_ns"]["N"] == 50
    assert read["clat_ns"]["min"] >= 2_000_000
    assert read["lat_ns"]["mean"] * 50 <= (read["runtime"] + 1) * 1e6


@pytest.mark.parametrize("option", ["fsync", "fdatasync", "end_fsync"])
def test_a_failed_flush_fails_the_job(target, fio, option):
    export = export_failing(target)
    target.rpc("bdev_error_inject_error", name=export.bdev, io_type="flush", error_type="failure", num=1000)
    assert ": flush: " in fio.fail(
        filename=filename(export), rw="write", size="64k", iodepth=4, **{option: 1}
    )


@pytest.mark.parametrize(
    ("options", "params", "digests"),
    [
        ({}, {}, (False, False)),
        ({"digest_enable": "HEADER"}, {}, (True, False)),
        ({"digest_enable": "DATA"}, {}, (False, True)),
        ({}, {"hdgst": True, "ddgst": True}, (True, True)),
    ],
)
def test_the_digests_that_are_asked_for_are_used(fio, options, params, digests):
    seen = []

    def note(link, command):
        seen.append((link.header_digest, link.data_digest))
        return scripted.execute(link, command)

    with ScriptedTarget(script=[note]) as scripted:
        config = fio.config(attach("A", scripted.export, **params))
        fio.run(spdk_json_conf=config, filename="An1", size="4k", **options)
    assert seen == [digests]


@pytest.mark.parametrize("sync", [0, 1])
def test_sync_writes_with_fua(fio, sync):
    with ScriptedTarget() as scripted:
        fio.run(filename=filename(scripted.export), rw="write", size="8k", sync=sync)
    assert [(sent.opcode, sent.words[2] >> 30 & 1) for sent in scripted.commands] == [(Io.WRITE, sync)] * 2


def test_the_job_that_outlives_kills_notices_a_lost_overwrite(fio):
    """The stale block has a good checksum, so most of fio's ways to verify would pass it."""

    def lose_late_writes(link, command):
        if command.opcode == Io.WRITE and scripted.count(Io.WRITE) > 64:
            return link.response(command.cid)
        return scripted.execute(link, command)

    with ScriptedTarget(script=[lose_late_writes] * 1000) as scripted:
        output = fio.fail(filename=filename(scripted.export), bs=512, size="32k", **VERIFY_ON | {"loops": 3})
    assert "bad header numberio" in output


def test_the_host_nqn_is_an_option(target, fio):
    export = target.export(size=MiB, allow_any_host=False)
    host = "nqn.2016-06.io.example:fio"
    target.rpc("nvmf_subsystem_add_host", nqn=export.nqn, host=host)
    assert export.nqn in fio.fail(filename=filename(export))
    fio.verify(filename=filename(export), hostnqn=host)
    fio.verify(spdk_json_conf=fio.config(attach("A", export, hostnqn=host, hdgst=True)), filename="An1")


def test_what_cannot_be_reached_or_done_fails_with_the_cause(target, fio):
    export = target.export("aio", block_size=4096, bdev={"readonly": True})
    for options, message in [
        ({"filename": filename(export, trsvcid=free_port()), "numjobs": 4}, "Connection refused"),
        ({"filename": filename(export, subnqn=f"{export.nqn}x")}, f"{export.nqn}x"),
        ({"filename": filename(export, ns=2)}, "the controller has no namespace 2"),
        ({"filename": filename(export), "bs": 512}, "multiples of the block size, 4096"),
        ({"filename": filename(export), "rw": "write", "iodepth": 64}, "Write Protected"),
    ]:
        assert message in fio.fail(**options)


@pytest.mark.parametrize("where", ["job", "file"])
def test_a_target_that_stays_dead_fails_the_job(target, fio, where):
    export = target.export("null")
    options = {"filename": filename(export), "ctrlr_loss_timeout_sec": 1}
    if where == "file":
        defaults = {"method": "bdev_nvme_set_options", "params": {"ctrlr_loss_timeout_sec": 0}}
        options = {"spdk_json_conf": fio.config(defaults, attach("A", export)), "filename": "An1"}
    with fio.start(**options, **ENDLESS) as process:
        wait_for_io(target, export, process)
        target.kill()
        assert process.wait(status=None, timeout=50) > 0
        assert "read of 4096 bytes at offset" in process.output and "path lost" in process.output


def test_ctrl_c_ends_a_job_that_would_wait_for_ever(target, fio):
    export = target.export("null")
    with fio.start(filename=filename(export), ctrlr_loss_timeout_sec=-1, **ENDLESS) as process:
        wait_for_io(target, export, process)
        target.kill()
        wait_until(lambda: "path down" in process.output, "the path to fail")
        process.send_signal(signal.SIGINT)
        process.wait(status=None)
    assert fio.report()[0]["read"]["total_ios"] > 0


def interrupt_without_a_target(process):
    wait_until(lambda: "path down" in process.output, "the path to fail")
    process.send_signal(signal.SIGINT)
    assert process.wait(status=None) > 0
    assert "cancel" in process.output


@pytest.mark.parametrize("thread", [0, 1])
def test_ctrl_c_ends_a_job_that_is_outside_the_engine_at_that_moment(fio, tmp_path, thread):
    """The replayed pause keeps the job in fio's own code, with a read outstanding, until the signal comes."""
    lines = ["fio version 2 iolog", "An1 add", "An1 open", "An1 read 0 4096", "An1 wait 1000000 0"]
    (tmp_path / "log").write_text("\n".join([*lines, "An1 read 0 4096", ""]))
    options = {"read_iolog": "log", "iodepth": 8, "ctrlr_loss_timeout_sec": -1, "thread": thread}
    scripted = ScriptedTarget(script=[ignore] * 2)
    with fio.start(
        spdk_json_conf=fio.config(attach("A", scripted.export)), filename="An1", **options
    ) as process:
        with scripted:
            wait_until(lambda: scripted.commands, "the read")
        interrupt_without_a_target(process)


@pytest.mark.parametrize("thread", [0, 1])
def test_a_job_whose_time_is_up_does_not_wait_for_ever(fio, thread):
    """fio does not tell it of Ctrl-C."""

    def keep_flushes(link, command):
        scripted.script.append(keep_flushes)
        return b"" if command.opcode == Io.FLUSH else scripted.execute(link, command)

    options = ENDLESS | {"rw": "write", "runtime": "50ms", "end_fsync": 1, "ctrlr_loss_timeout_sec": -1}
    scripted = ScriptedTarget(script=[keep_flushes])
    with fio.start(filename=filename(scripted.export), thread=thread, **options) as process:
        with scripted:
            wait_until(lambda: scripted.count(Io.FLUSH), "the flush")
        interrupt_without_a_target(process)


@pytest.mark.parametrize("thread", [0, 1])
@pytest.mark.parametrize("answered", [0, 1, 2], ids=["for the sizes", "for the job", "for its queue"])
def test_ctrl_c_ends_a_job_that_is_connecting(fio, thread, answered):
    connects = []

    def keep_a_connect(link, command):
        if command.nsid & 0xFF == 1:
            connects.append(command)
            if len(connects) > answered:
                return b""
        return scripted.administer(link, command)

    with ScriptedTarget(admin_script={Admin.FABRICS: keep_a_connect}) as scripted:
        config = fio.config(attach("A", scripted.export, fabrics_connect_timeout_us=1000 * 10**6))
        with fio.start(
            spdk_json_conf=config, filename="An1", thread=thread, numjobs=1 + (not answered)
        ) as process:
            wait_until(lambda: len(connects) > answered, "the Connect")
            process.send_signal(signal.SIGINT)
            assert process.wait(status=None) > 0
            assert "cannot start the job: Operation canceled" in process.output


def test_ctrl_c_ends_a_job_that_waits_for_its_configuration(fio, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with fio.start(spdk_json_conf="pipe", filename="An1") as process, (tmp_path / "pipe").open("w"):
        process.send_signal(signal.SIGINT)
        assert process.wait(status=None) > 0
        assert "cannot start the job: Operation canceled" in process.output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"filename": "Nvme0n1"}, "spdk_json_conf is missing"),
        ({"filename": filename(NOBODY).replace("\\", "")}, "fio has split the file name at the colon"),
        ({"filename": filename(NOBODY, port=1)}, "the key 'port' is unknown"),
        ({"filename": "trtype=PCIe traddr=ffff.ff.1f.7", "thread": 0}, "add thread=1"),
        ({"spdk_json_conf": "absent.json"}, "absent.json: No such file"),
        ({"pi_chk": "GUARD"}, "pi_chk is not supported"),
        ({"io_submit_mode": "offload"}, "io_submit_mode=offload is not supported"),
        ({"digest_enable": "ALL"}, "digest_enable"),
    ],
)
def test_a_bad_job_is_refused_by_name(fio, options, message):
    assert message in fio.fail(**options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (config_text(attach("A", NOBODY)), "has no such bdev; its bdevs have names such as An1"),
        (config_text({"method": "bdev_nvme_atach"}), "config[0]: bdev_nvme_atach: neither Heddle nor SPDK"),
        (
            config_text(
                {"method": "sock_set_default_impl", "params": {"impl_name": "ssl"}}, attach("A", NOBODY)
            ),
            "asks for TLS",
        ),
        (config_text(attach("A", NOBODY, psk="key0")), "psk"),
        (config_text(attach("A", NOBODY, subnq="x")), "subnq"),
        (config_text(attach("A", NOBODY, hostaddr="x traddr:y")), "has a space"),
        (config_text(*[attach("A", NOBODY, multipath="disable")] * 2), "config[1]"),
        ('{"subsystems": [\n“', "line 2"),
        ("[Malloc]\nNumberOfLuns 1\n", "line 1: [Malloc] is not supported"),
        ("[Nvme]\nTransportId “trtype:TCP traddr:x” A\n", "line 2: write TransportId"),
        ('[Nvme]\nTransportId "trtype:TCP A\n', "line 2: a quote is not closed"),
        ('[Nvme]\nTransportId "trtype:TCP"\n', "line 2: write TransportId"),
        ('[Nvme]\n\nTransportId "trtype:TCP" A\n', "line 3: bdev_nvme_attach_controller"),
        ("[Nvme]\nHotplugEnable Yes\n", "HotplugEnable is not supported"),
        ("[Nvme]\nColour blue\n", "[Nvme] has no setting Colour"),
    ],
    ids=itertools.count(),
)
def test_a_bad_configuration_is_refused_with_its_place(fio, tmp_path, text, message):
    (tmp_path / "bdevs").write_text(text)
    assert message in fio.fail(spdk_conf="bdevs", filename="Nvme0n1")


def test_the_engine_exports_one_name_and_does_its_io_through_the_library(fio):
    names = run("nm", "-D", "--defined-only", "--format=just-symbols", ENGINE).stdout.split()
    assert [name for name in names if not name.startswith("__odr_asan")] == ["ioengine"]
    assert "libheddle.so" in run("readelf", "-d", ENGINE).stdout

"""Counters, metrics, incidents and the log: they say what happened, and hosts' text stays text."""

import os
import re
import socket
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from support import free_port, run, wait_until
from support.backends import export_failing, export_slow, fail_next
from support.paths import CACHE, NVMF_TGT
from support.perf import perf_json
from support.raw.host import Identity
from support.raw.nvme import Status

PROMTOOL = CACHE / "promtool"
ODD_HOST = 'nqn.2016-06.io.example:a"b\\c{é}'
FIGURES = ("reads", "writes", "bytes_read", "bytes_written", "errors")


def figures(*entries):
    return tuple(sum(entry[name] for entry in entries) for name in FIGURES)


def timed(*entries):
    return sum(count for entry in entries for _, count in entry["latency_histogram"])


def test_every_counter_equals_what_the_load_generator_sent(make_target):
    target = make_target(cores=2)
    export = target.export()
    perf_json("-q 16 -o 4096 -w randread -d 3000 -P 2", export)
    perf_json("-q 16 -o 65536 -w randwrite -d 500 -P 2", export)
    sent = (3000, 500, 3000 * 4096, 500 * 65536, 0)
    counters = target.rpc("heddle_get_counters")
    for kind in ("reactors", "hosts", "namespaces", "bdevs"):
        assert (figures(*counters[kind]), timed(*counters[kind])) == (sent, 3500), kind
    assert all(reactor["reads"] > 0 for reactor in counters["reactors"])
    (bdev,) = target.rpc("bdev_get_iostat")["bdevs"]
    assert (bdev["num_read_ops"], bdev["num_write_ops"], bdev["bytes_read"], bdev["bytes_written"]) == sent[
        :4
    ]
    assert sum(group["completed_nvme_io"] for group in target.rpc("nvmf_get_stats")["poll_groups"]) == 3500


def test_each_connection_and_host_has_its_own_commands_and_errors(target, connect):
    export = export_failing(target)
    one, other = connect(export, identity=Identity(ODD_HOST)), connect(export)
    one.io.write(0, bytes(1024))
    fail_next(target, export, "read")
    assert other.io.wait(other.io.submit_read(0, 1), status=None).status != Status.SUCCESS
    other.io.read(1 << 40, status=Status.LBA_OUT_OF_RANGE)
    counters = target.rpc("heddle_get_counters")
    expected = [(0, 1, 0, 1024, 0), (0, 0, 0, 0, 2)]
    assert [figures(entry) for entry in counters["connections"]] == expected
    assert [figures(entry) for entry in counters["hosts"]] == expected
    assert (counters["hosts"][0]["hostnqn"], counters["connections"][0]["core"]) == (
        ODD_HOST,
        target.cores[0],
    )
    assert figures(*counters["namespaces"]) == (0, 1, 0, 1024, 1)


def test_latency_includes_the_backend_and_a_reactors_times_add_up(target, connect):
    io = connect(export_slow(target, read=0.02)).io
    before = target.rpc("heddle_get_counters")
    for _ in range(5):
        io.read(0)
    after = target.rpc("heddle_get_counters")
    (connection,) = after["connections"]
    assert connection["latency_total_ns"] >= 5 * 20e6
    assert min(limit for limit, _ in connection["latency_histogram"]) > 20e6
    spent = {
        name: after["reactors"][0][name] - before["reactors"][0][name]
        for name in ("busy_ns", "spinning_ns", "sleeping_ns")
    }
    assert min(spent.values()) > 0
    thread = target.rpc("thread_get_stats")["threads"][1]
    life = sum(after["reactors"][0][name] for name in spent)
    assert 0 < life <= thread["busy"] + thread["idle"]


@pytest.fixture
def scraped(make_target):
    port = free_port()
    target = make_target("--metrics", f"127.0.0.1:{port}")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return (
        target,
        port,
        lambda path="/metrics", **options: opener.open(f"http://127.0.0.1:{port}{path}", **options),
    )


def test_metrics_have_the_counters_and_pass_promtool(scraped, connect):
    target, _, get = scraped
    export = target.export(bdev={"name": 'odd"disk\\'})
    io = connect(export, identity=Identity(ODD_HOST)).io
    for _ in range(3):
        io.read(0, 2)
    text = get().read().decode()
    samples = dict(line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    host = 'hostnqn="nqn.2016-06.io.example:a\\"b\\\\c{é}"'
    assert samples[f'heddle_host_operations_total{{{host},operation="read"}}'] == "3"
    assert samples[f'heddle_host_latency_seconds_bucket{{{host},le="+Inf"}}'] == "3"
    assert samples['heddle_bdev_transferred_bytes_total{bdev="odd\\"disk\\\\",operation="read"}'] == "3072"
    assert samples[f'heddle_reactor_io_queues{{core="{target.cores[0]}"}}'] == "1"
    if not PROMTOOL.exists():
        pytest.skip("scripts/test fetches promtool")
    assert run(PROMTOOL, "check", "metrics", input=text).stderr == ""
    run(PROMTOOL, "check", "metrics", input=text.replace('a\\"b', 'a"b'), status=1)


def test_bad_and_silent_http_clients_disturb_nothing(scraped):
    target, port, get = scraped
    with (
        socket.create_connection(("127.0.0.1", port)) as silent,
        socket.create_connection(("127.0.0.1", port)) as bad,
    ):
        silent.sendall(b"GET /met")
        bad.sendall(os.urandom(4096))
        for path, options, status in (("/", {}, 404), ("/metrics", {"data": b"x"}, 405)):
            with pytest.raises(urllib.error.HTTPError) as refusal:
                get(path, **options)
            assert refusal.value.code == status
        assert b"heddle_reactor_time_seconds_total" in get().read()
        target.stop()


def test_metrics_are_off_by_default_and_a_bad_address_is_named(scraped, make_target, tmp_path):
    _, port, _ = scraped
    plain = make_target()
    listening = Path(f"/proc/{plain.pid}/net/tcp").read_text().splitlines()[1:]
    assert not {f"socket:[{line.split()[9]}]" for line in listening} & {
        os.readlink(path) for path in Path(f"/proc/{plain.pid}/fd").iterdir()
    }
    for address, cause in ((f"127.0.0.1:{port}", "already in use"), ("localhost", "127.0.0.1:9420")):
        message = run(NVMF_TGT, "-r", tmp_path / "s", "--metrics", address, status=1).stderr
        assert address in message and cause in message


def incidents(target, count):
    return wait_until(
        lambda: len(found := target.rpc("heddle_get_incidents")) >= count and found, "incidents"
    )


def test_status_says_why_each_host_was_refused_or_dropped(target, connect):
    target.create_transport(min_kato=200, kas=1)
    closed, export = target.export(allow_any_host=False), target.export()
    for _ in range(3):
        with pytest.raises(AssertionError, match="INVALID_HOST"):
            connect(closed, identity=Identity(ODD_HOST))
    connect(export, identity=Identity("nqn.2016-06.io.example:crashed")).admin.close()
    incidents(target, 2)
    with socket.create_connection((export.address, export.port)) as stranger:
        stranger.sendall(b"GET / HTTP/1.1\r\n\r\n")
        incidents(target, 3)
    connect(export, identity=Identity("nqn.2016-06.io.example:silent"), kato=200)
    assert [entry["count"] for entry in incidents(target, 4)] == [3, 1, 1, 1]
    lines = target.ctl("status").stdout.split("LATELY")[1].splitlines()[1:]
    expected = (
        ("refused", ODD_HOST, closed.nqn, "list of allowed hosts"),
        ("disconnected", ":crashed", export.nqn, "without a shutdown"),
        ("disconnected", "PDU type"),
        ("disconnected", ":silent", "Keep Alive expired"),
    )
    for line, parts in zip(lines, expected, strict=True):
        assert all(part in line for part in (*parts, "127.0.0.1")), line


def test_a_flood_of_refusals_is_bounded_in_the_log_and_in_memory(target, connect):
    export = target.export(allow_any_host=False)
    start = time.monotonic()
    for number in range(300):
        with pytest.raises(AssertionError):
            connect(export, identity=Identity(f"nqn.2016-06.io.example:\x1b[2J\n{number}"))
    kept = target.rpc("heddle_get_incidents")
    assert len(kept) == 128 and kept[-1]["hostnqn"].endswith("\\x1b[2J\\x0a299")
    target.stop()
    assert "\x1b" not in target.log
    assert 50 <= target.log.count("refused host") <= 50 * (1 + (time.monotonic() - start) // 5)
    assert all(re.match(r"\d{4}-", line) for line in target.log.splitlines())


def test_the_journal_gets_levels_as_numbers(tmp_path):
    with (tmp_path / "journal").open("w+") as journal:
        status = os.fstat(journal.fileno())
        script = f'exec "$0" -r {tmp_path}/s -c {tmp_path}/missing 2>>{journal.name}'
        run(
            "sh", "-c", script, NVMF_TGT, status=1, env={"JOURNAL_STREAM": f"{status.st_dev}:{status.st_ino}"}
        )
        assert re.search(r"^<3>.*missing", journal.read(), re.M)

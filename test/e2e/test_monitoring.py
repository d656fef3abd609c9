"""The alert rules and the dashboard that the manual ships, with Prometheus' own programs."""

import json
import math
import re
import shutil
import urllib.parse

import pytest

from support import ROOT, MiB, Process, free_port, run, wait_until
from support.arrays import wait_in_sync
from support.manual import PAGES
from support.metrics import Metrics, get
from support.paths import CACHE
from support.pools import create_pool
from support.raw import Load

RULES = ROOT / "doc/monitoring/alerts.yml"
DASHBOARD = ROOT / "doc/monitoring/dashboard.json"
PROMETHEUS, PROMTOOL = CACHE / "prometheus", CACHE / "promtool"

pytestmark = pytest.mark.skipif(not PROMETHEUS.exists(), reason="scripts/test fetches Prometheus")

FILE_SYSTEM = {"heddle_file_system_size_bytes": "100x60"}
MIRROR = {"heddle_array_members": "2x60", "heddle_array_online": "1x60"}
POOL = {"heddle_pool_size_bytes": "100x60", "heddle_pool_warning_ratio": "0.8x60"}

# For each alert: a series with a sample a minute, values that fire it at the minute given, values that
# just do not, and any other series that it needs.
CASES = {
    "HeddleDown": ('up{job="heddle"}', 3, "1 0 0 0", "1 1 1 0", {'up{job="other"}': "0x9"}),
    "HeddleRestarting": ("heddle_start_time_seconds", 3, "1 2 3 4", "1 2 3 3"),
    "HeddleObjectsPending": ("heddle_pending_objects", 3, "0 1 1 1", "0 0 1 1"),
    "HeddleDiskFailing": ("heddle_bdev_failing", 1, "0 1", "1 0"),
    "HeddleDiskHung": ("heddle_bdev_hung", 1, "0 1", "1 0"),
    "HeddleCommandsStuck": ("heddle_namespace_oldest_command_seconds", 2, "0 11 11", "0 11 10"),
    "HeddleDiskErrors": ("heddle_bdev_errors_total", 9, "0x7 1 1", "0 1x9"),
    "HeddleFileSystemLow": ("heddle_file_system_free_bytes", 6, "9x6", "10x6", FILE_SYSTEM),
    "HeddleFileSystemFull": ("heddle_file_system_free_bytes", 1, "50 1", "50 2", FILE_SYSTEM),
    "HeddlePoolLow": ("heddle_pool_free_bytes", 1, "50 20", "50 21", POOL),
    "HeddlePoolFull": ("heddle_pool_refused_writes_total", 9, "0x7 1 1", "0 1x9"),
    "HeddleVolumesDamaged": ("heddle_pool_damaged_volumes", 1, "0 1", "1 0"),
    "HeddlePoolNotLoaded": ("heddle_unloaded_pools", 1, "0 1", "1 0"),
    "HeddleArrayOffline": ("heddle_array_online", 2, "1 0 0", "1 1 0"),
    "HeddleMirrorDegraded": ("heddle_array_members_in_sync", 3, "2 1 1 1", "2 2 1 1", MIRROR),
    "HeddleMirrorUnreliable": ("heddle_array_members_dropped_total", 60, "0x57 1 2 3", "0x57 1 2 2"),
    "HeddleMirrorDiffers": ("heddle_array_scrub_different_blocks", 1, "0 1", "1 0"),
    "HeddleAuthenticationFailing": ("heddle_authentication_failures_total", 12, "0x9 1 2 3", "0x9 1 2 2"),
    "HeddleHostsRefused": ("heddle_refusals_total", 20, "0+6x20", "0+6x10 60x10"),
    "HeddleHostsLost": (
        *('heddle_disconnects_total{cause="lost"}', 17, "0x14 1 2 3", "0x14 1 2 2"),
        {'heddle_disconnects_total{cause="orderly"}': "0+9x17"},
    ),
    "HeddleReactorSaturated": (
        *('heddle_reactor_time_seconds_total{state="busy"}', 40, "0+57x40", "0+51x40"),
        {'heddle_reactor_time_seconds_total{state="spinning"}': "0+60x40"},
    ),
}


def rule_test(alert, series, minute, values, others, fires):
    return {
        "name": f"{alert} {'fires' if fires else 'is silent'}",
        "interval": "1m",
        "input_series": [
            {"series": name, "values": each} for name, each in ({series: values} | others).items()
        ],
        "promql_expr_test": [
            {
                "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                "eval_time": f"{minute}m",
                "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] * fires,
            }
        ],
    }


def test_each_alert_fires_just_past_its_limit_and_is_in_the_manual(tmp_path):
    documented = re.findall(r"`(Heddle[A-Z]\w+)`", PAGES["observability.md"].text)
    assert sorted(re.findall(r"alert: (\w+)", RULES.read_text())) == sorted(CASES) == sorted(documented)
    tests = [
        rule_test(alert, series, minute, values, dict(*others), values is bad)
        for alert, (series, minute, bad, good, *others) in CASES.items()
        for values in (bad, good)
    ]
    (tmp_path / "tests.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    assert "SUCCESS" in run(PROMTOOL, "test", "rules", tmp_path / "tests.yml").stdout


class Prometheus:
    """Configured as the manual says, but for the address and the intervals."""

    def __init__(self, directory, scraped):
        (config,) = PAGES["observability.md"].blocks("yaml")
        config = config.replace("127.0.0.1:9420", scraped).replace("15s", "200ms")
        (directory / "prometheus.yml").write_text(config + "global: {evaluation_interval: 500ms}\n")
        shutil.copy(RULES, directory)
        self.address = f"127.0.0.1:{free_port()}"
        flags = ["--config.file=prometheus.yml", f"--web.listen-address={self.address}"]
        self.process = Process(PROMETHEUS, *flags, "--storage.tsdb.path=data", cwd=directory)

    def ask(self, path, **params):
        return json.loads(get(f"http://{self.address}/api/v1/{path}?{urllib.parse.urlencode(params)}"))[
            "data"
        ]

    def query(self, expression):
        return self.ask("query", query=expression)["result"]


def create_mirrors(target):
    """One that has been scrubbed, and one whose rebuild would take two minutes."""

    def create(name, first):
        members = [first, target.create_bdev("aio", 128 * MiB)[0]]
        target.rpc("bdev_raid_create", name=name, raid_level="raid1", base_bdevs=members)

    create("scrubbed", target.create_bdev("aio", MiB)[0])
    wait_in_sync(target, "scrubbed")
    target.ctl("heddle_raid_start_scrub", "scrubbed")
    wait_in_sync(target, "scrubbed")
    target.rpc("bdev_raid_set_options", process_max_bandwidth_mb_sec=1)
    create("rebuilding", target.create_bdev("malloc", 128 * MiB)[0])


def test_every_query_of_the_dashboard_and_the_rules_finds_data(make_target, connect, cleanup, tmp_path):
    metrics = Metrics()
    prometheus = Prometheus(tmp_path, metrics.address)
    cleanup.enter_context(prometheus.process)
    target = make_target(*metrics.flags)
    io = connect(target.export("aio")).io
    create_mirrors(target)
    create_pool(target)
    target.ctl("volume", "create", "tank/a", "1G")
    failing = target.export("aio")
    wait_until(lambda: "ready to receive" in prometheus.process.output, "Prometheus")
    wait_until(lambda: prometheus.query("heddle_file_system_free_bytes"), "two scrapes")
    with Load(io):
        wait_until(lambda: prometheus.query("changes(heddle_host_operations_total[1m]) > 1"), "the load")
    assert run(PROMTOOL, "check", "metrics", input=metrics.text()).stderr == ""

    dashboard = json.loads(DASHBOARD.read_text())
    series, label = re.findall(r"\w+", dashboard["templating"]["list"][1]["query"])[1:]
    assert prometheus.ask(f"label/{label}/values", **{"match[]": series}) == [metrics.address]
    queries = [query for panel in dashboard["panels"] for query in panel.get("targets", [])]
    assert len(queries) > 20
    for query in queries:
        expression = query["expr"].replace("$instance", metrics.address).replace("$__rate_interval", "1m")
        found = prometheus.query(expression)
        assert found and all(math.isfinite(float(each["value"][1])) for each in found), expression
        assert set(re.findall(r"{{(\w+)}}", query["legendFormat"])) <= set(found[0]["metric"]), expression

    for rule in prometheus.ask("rules")["groups"][0]["rules"]:
        selectors = re.findall(r"\b(?:heddle_\w+|up)(?:{.*?})?", rule["query"])
        assert selectors and all(map(prometheus.query, selectors)), rule["query"]
        labels = set(re.findall(r"\$labels\.(\w+)", json.dumps(rule["annotations"])))
        assert labels <= set(prometheus.query(selectors[0])[0]["metric"]), rule["name"]

    def summaries():
        return [alert["annotations"]["summary"] for alert in prometheus.ask("alerts")["alerts"]]

    failing.path.unlink()
    io = connect(failing).io
    io.wait(io.submit_write(0, bytes(512)), status=None)
    wait_until(lambda: f"{failing.bdev} on {metrics.address} has a fault" in summaries(), "the alert")

"""Every method, with each of its allocations and system calls failing in turn."""

import contextlib
import difflib
import json
import re
import shutil
from dataclasses import dataclass, field, replace

import pytest

from support import BUILD, Export, MiB, RpcClient, free_port, wait_until
from support.backends import latencies
from support.control import HOST, NQN, UUID, address, read_journal
from support.failures import SYSTEM_CALL
from support.keys import HOST_NQN, Key, admit, restricted_target
from support.raw import Identity

SECTIONS = ["scheduler", "keyring", "iobuf", "sock", "accel", "bdev", "nvmf"]


def call(method, /, **params):
    """A string such as "$port" stands for what the test has under that name."""
    return method, params


@dataclass
class Case:
    call: tuple
    given: list = field(default_factory=list)
    undo: list = field(default_factory=list)
    flags: tuple = ()


def pair(make, end, *given):
    return [Case(make, [*given], [end]), Case(end, [*given, make], [make])]


def change(method, name, old, new, /, *given, flags=(), **params):
    back = call(method, **params, **{name: old})
    return Case(call(method, **params, **{name: new}), [*given, back], [back], flags)


def early(*arguments, **params):
    return change(*arguments, flags=("--wait-for-rpc",), **params)


def query(method, /, *given, **params):
    return Case(call(method, **params), [*given])


TRANSPORT = call("nvmf_create_transport", trtype="TCP")
NULL = call("bdev_null_create", name="base", num_blocks=8192, block_size=512, uuid=UUID)
RAM = call("bdev_malloc_create", name="base", num_blocks=2048, block_size=512, uuid=UUID)
AIO = call("bdev_aio_create", name="base", filename="$file")
URING = call("bdev_uring_create", name="base", filename="$file")
DELAY = call("bdev_delay_create", name="slow", base_bdev_name="base", **latencies(1e-6, 1e-6))
ERROR = call("bdev_error_create", base_name="base")
KEY = call("keyring_file_add_key", name="key", path="$key")
TWIN_KEY = call("keyring_file_add_key", name="twin", path="$key")
SUBSYSTEM = call("nvmf_create_subsystem", nqn=NQN, ana_reporting=True, max_namespaces=2, allow_any_host=True)
NAMESPACE = call("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "base", "no_auto_visible": True})
NO_NAMESPACE = call("nvmf_subsystem_remove_ns", nqn=NQN, nsid=1)
LISTENER = call("nvmf_subsystem_add_listener", nqn=NQN, listen_address="$address")
ADMISSION = call("nvmf_subsystem_add_host", nqn=NQN, host=HOST, dhchap_key="key")
OLD_KEY = call("nvmf_subsystem_set_keys", nqn=NQN, host=HOST, dhchap_key="key")
NEW_KEY = call("nvmf_subsystem_set_keys", nqn=NQN, host=HOST, dhchap_key="twin")
REVOCATION = call("heddle_revoke_previous_keys", nqn=NQN, host=HOST)
QOS_GROUP = call("heddle_qos_set_group", name="tenant", rw_ios_per_sec=10)
QOS_HOST = call("heddle_qos_set_host", host=HOST, rw_ios_per_sec=10)
REFERRAL = call("nvmf_discovery_add_referral", address="$address")
REMOTE = {"name": "Nvme0", "trtype": "TCP", "traddr": "127.0.0.1", "trsvcid": "$port", "subnqn": "$remote"}
ATTACH = call("bdev_nvme_attach_controller", **REMOTE, reconnect_delay_sec=1, ctrlr_loss_timeout_sec=-1)
KEYED_ATTACH = call(ATTACH[0], **ATTACH[1], hostnqn=HOST_NQN, dhchap_key="key")
# An I/O queue that nobody polls connects again only when it is next used.
POLLED = [SUBSYSTEM, call("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "Nvme0n1"})]
TIMEOUT = call("bdev_nvme_set_options", timeout_us=9000000)
VISITOR = call("a host connects")
STRANGER = call("a host is refused")
MEMBERS = [call("bdev_null_create", name=name, num_blocks=8192, block_size=512) for name in ("left", "right")]
STRIPE = call("bdev_raid_create", name="md", raid_level="0", strip_size_kb=4, base_bdevs=["left", "right"])
WAITING_MIRROR = call("bdev_raid_create", name="md", raid_level="1", base_bdevs=["left", "absent"])
EXPORT = [TRANSPORT, AIO, SUBSYSTEM, NAMESPACE, LISTENER]
BUSY = [*EXPORT, VISITOR]

# The example stands for all loaded modules.
GUARD_MODULE = BUILD / "test/e2e/modules/libguard.so"
GUARD = call("bdev_guard_create", name="guard", base_bdev_name="base")
GUARD_CASES = [
    *pair(GUARD, call("bdev_guard_delete", name="guard"), NULL),
    change("bdev_guard_set", "protect", False, True, NULL, GUARD, name="guard"),
]

CASES = [
    *pair(NULL, call("bdev_null_delete", name="base")),
    *pair(RAM, call("bdev_malloc_delete", name="base")),
    *pair(URING, call("bdev_uring_delete", name="base")),
    Case(AIO, [], [call("bdev_aio_delete", name="base")]),
    Case(call("bdev_aio_delete", name="base"), BUSY, [AIO, NAMESPACE]),
    *pair(DELAY, call("bdev_delay_delete", name="slow"), NULL),
    *pair(ERROR, call("bdev_error_delete", name="EE_base"), NULL),
    *pair(
        call("bdev_split_create", base_bdev="base", split_count=2),
        call("bdev_split_delete", base_bdev="base"),
        NULL,
    ),
    Case(
        call("bdev_null_resize", name="base", new_size=8),
        [NULL],
        [call("bdev_null_delete", name="base"), NULL],
    ),
    *pair(STRIPE, call("bdev_raid_delete", name="md"), *MEMBERS),
    *pair(
        call("bdev_raid_remove_base_bdev", name="left"),
        call("bdev_raid_add_base_bdev", raid_bdev="md", base_bdev="left"),
        *MEMBERS,
        WAITING_MIRROR,
    ),
    query("bdev_raid_get_bdevs", *MEMBERS, STRIPE, category="all"),
    query("heddle_raid_stop_scrub", *MEMBERS, STRIPE, name="md"),
    query("heddle_get_moves"),
    change("bdev_set_qos_limit", "rw_ios_per_sec", 0, 2000, NULL, name="base"),
    change("bdev_set_qos_limit", "group", "", "tenant", NULL, QOS_GROUP, name="base"),
    *pair(QOS_GROUP, call("heddle_qos_delete_group", name="tenant")),
    *pair(QOS_HOST, call("heddle_qos_delete_host", host=HOST)),
    query("heddle_qos_get_limits", QOS_GROUP, QOS_HOST),
    change(
        "bdev_delay_update_latency",
        "latency_us",
        5,
        7,
        NULL,
        DELAY,
        delay_bdev_name="slow",
        latency_type="p99_read",
    ),
    *(replace(case, flags=("--module", GUARD_MODULE)) for case in GUARD_CASES),
    query("bdev_aio_rescan", AIO, name="base"),
    query("heddle_accept_disk", AIO, name="base"),
    query("bdev_uring_rescan", URING, name="base"),
    query("bdev_error_inject_error", NULL, ERROR, name="EE_base", io_type="read", error_type="failure"),
    query("bdev_error_resume_pending", NULL, ERROR, name="EE_base"),
    query("bdev_get_bdevs", AIO, DELAY),
    query("bdev_get_iostat", *BUSY),
    query("bdev_reset_iostat", *BUSY),
    query("bdev_wait_for_examine"),
    Case(call("bdev_examine", name="base"), [NULL], [call("bdev_null_delete", name="base"), NULL]),
    *pair(ATTACH, call("bdev_nvme_detach_controller", **REMOTE)),
    query("bdev_nvme_get_controllers", ATTACH),
    query("bdev_nvme_get_io_paths", ATTACH),
    query("bdev_nvme_get_controller_health_info", ATTACH, name="Nvme0"),
    query("bdev_nvme_get_discovery_info"),
    change("bdev_enable_histogram", "enable", False, True, NULL, name="base"),
    query("bdev_get_histogram", NULL, call("bdev_enable_histogram", name="base", enable=True), name="base"),
    query("notify_get_notifications", NULL),
    *map(query, ["notify_get_types", "sock_get_default_impl"]),
    query("sock_impl_get_options", impl_name="posix"),
    query("bdev_nvme_reset_controller", ATTACH, *POLLED, name="Nvme0"),
    change(
        "bdev_nvme_set_keys", "dhchap_key", "key", "twin", KEY, TWIN_KEY, KEYED_ATTACH, *POLLED, name="Nvme0"
    ),
    change(
        "bdev_nvme_set_multipath_policy", "policy", "active_passive", "active_active", ATTACH, name="Nvme0n1"
    ),
    change("bdev_nvme_set_options", "timeout_us", 0, 9000000),
    *pair(KEY, call("keyring_file_remove_key", name="key")),
    query("keyring_get_keys", KEY, SUBSYSTEM, ADMISSION),
    Case(SUBSYSTEM, [], [call("nvmf_delete_subsystem", nqn=NQN)]),
    Case(call("nvmf_delete_subsystem", nqn=NQN), EXPORT, [SUBSYSTEM, NAMESPACE, LISTENER]),
    change("nvmf_subsystem_allow_any_host", "allow_any_host", True, False, SUBSYSTEM, nqn=NQN),
    *pair(NAMESPACE, NO_NAMESPACE, TRANSPORT, AIO, SUBSYSTEM, LISTENER, VISITOR),
    change("nvmf_subsystem_set_ns_ana_group", "anagrpid", 1, 2, *BUSY, nqn=NQN, nsid=1),
    *pair(
        call("nvmf_ns_add_host", nqn=NQN, nsid=1, host=HOST),
        call("nvmf_ns_remove_host", nqn=NQN, nsid=1, host=HOST),
        *BUSY,
    ),
    *pair(ADMISSION, call("nvmf_subsystem_remove_host", nqn=NQN, host=HOST), KEY, SUBSYSTEM),
    Case(NEW_KEY, [KEY, TWIN_KEY, SUBSYSTEM, ADMISSION], [OLD_KEY, REVOCATION]),
    Case(REVOCATION, [KEY, TWIN_KEY, SUBSYSTEM, ADMISSION, NEW_KEY], [OLD_KEY, NEW_KEY]),
    change("heddle_set_loopback_users", "loopback_users", ["any"], ["1000"], SUBSYSTEM, nqn=NQN),
    *pair(
        LISTENER,
        call("nvmf_subsystem_remove_listener", nqn=NQN, listen_address="$address"),
        TRANSPORT,
        SUBSYSTEM,
    ),
    change(
        "nvmf_subsystem_listener_set_ana_state",
        *("ana_state", "optimized", "inaccessible", *BUSY),
        nqn=NQN,
        listen_address="$address",
        anagrpid=1,
    ),
    *pair(REFERRAL, call("nvmf_discovery_remove_referral", address="$address")),
    query("nvmf_discovery_get_referrals", REFERRAL),
    query("nvmf_get_transports", TRANSPORT),
    query("heddle_get_upgrade_effects", *BUSY),
    query("heddle_get_incidents", *EXPORT, STRANGER),
    query("heddle_get_space", AIO),
    *(query(f"nvmf_subsystem_get_{what}", *BUSY, nqn=NQN) for what in ("listeners", "controllers", "qpairs")),
    *(query(name, *BUSY) for name in ("nvmf_get_subsystems", "nvmf_get_stats", "heddle_get_counters")),
    query("framework_get_config", *EXPORT, name="nvmf"),
    query("heddle_get_objects", *EXPORT),
    query("heddle_get_objects", NULL, config=[{"method": DELAY[0], "params": DELAY[1]}, {"method": "x"}]),
    query("heddle_get_state"),
    *pair(call("nvmf_publish_mdns_prr"), call("nvmf_stop_mdns_prr")),
    query("heddle_get_mdns", call("nvmf_publish_mdns_prr")),
    Case(call("heddle_delete_transport", trtype="TCP"), [TRANSPORT], [TRANSPORT]),
    Case(call("heddle_delete_setting", method=TIMEOUT[0]), [TIMEOUT], [TIMEOUT]),
    query("heddle_get_descriptor", name="nvmf_subsystem_add_ns"),
    query("spdk_kill_instance", sig_name="SIGUSR1"),
    *map(query, ["rpc_get_methods", "spdk_get_version", "heddle_get_pending", "thread_get_stats"]),
    *(
        query(f"framework_{name}")
        for name in ("wait_init", "get_subsystems", "get_reactors", "get_scheduler")
    ),
    *(query(f"log_get_{name}") for name in ("level", "print_level", "flags")),
    *(change(f"log_set_{name}", "level", "NOTICE", "WARNING") for name in ("level", "print_level")),
    *pair(call("log_set_flag", flag="nvmf"), call("log_clear_flag", flag="nvmf")),
    *pair(call("trace_enable_tpoint_group", name="all"), call("trace_disable_tpoint_group", name="all")),
    *map(query, ["trace_get_tpoint_group_mask", "trace_get_info"]),
    change(
        "heddle_set_for_next_start",
        *("params", {"trtype": "TCP", "max_queue_depth": 64}, {"trtype": "TCP", "max_queue_depth": 32}),
        TRANSPORT,
        method="nvmf_create_transport",
    ),
    early("nvmf_set_config", "dhchap_digests", ["sha256"], ["sha384", "sha512"]),
    early("nvmf_set_max_subsystems", "max_subsystems", 8, 9),
    early("nvmf_set_crdt", "crdt1", 1, 2),
    early("iobuf_set_options", "small_pool_count", 4096, 8192),
    early("framework_set_scheduler", "name", "static", "dynamic"),
    early("sock_set_default_impl", "impl_name", "posix", "posix"),
    early("sock_impl_set_options", "recv_buf_size", 4096, 8192, impl_name="posix"),
    early("accel_set_options", "task_count", 1024, 2048),
    early("keyring_linux_set_options", "enable", False, False),
    early("bdev_set_options", "bdev_io_pool_size", 1024, 2048),
    change("bdev_raid_set_options", "process_window_size_kb", 512, 1024),
    change("bdev_iscsi_set_options", "timeout_sec", 10, 20),
    change("bdev_nvme_set_hotplug", "period_us", 1000, 2000, enable=False),
]

# These cannot be undone, so each attempt has a process of its own.
ONCE = [Case(TRANSPORT), Case(call("trace_enable_tpoint_group", name="all"))]
IN_THE_SWEEP_OF_THE_START = {"framework_start_init"}
GOES_ON_AFTER_ITS_ANSWER = {"bdev_nvme_start_discovery", "bdev_nvme_stop_discovery"}
NEEDS_OTHER_STORAGE = {"heddle_accept_ssd", "heddle_accept_namespace"}
IN_THE_SWEEPS_OF_ARRAYS = {
    "heddle_raid_start",
    "heddle_raid_start_scrub",
    "heddle_start_move",
    "heddle_cancel_move",
}
NEEDS_TWO_REACTORS = {"heddle_move_queue"}
ENDS_THE_PROCESS = {"heddle_upgrade"}  # test_upgrade_faults.py has its failures.


def without_figures(value):
    return re.sub(r"\d+", "0", json.dumps(value))


def differences(*states):
    return "\n".join(difflib.unified_diff(*(str(state).split(", ") for state in states), n=1, lineterm=""))


class Stage:
    """A target under `failures`, with what a case is given."""

    def __init__(self, case, failures, make_target, connect, directory):
        self.case, self._connect, self._state = case, connect, directory / "state"
        key = Key(directory)
        with (directory / "disk").open("wb") as file:
            file.truncate(MiB)
        self._values = {"$file": file.name, "$key": str(key.path), "$address": address(free_port())}
        self.target = make_target("--state-dir", self._state, *case.flags, env=failures.environment)
        self._remote = None
        if "$remote" in repr(case):
            self._remote = restricted_target(make_target, "sha256", "ffdhe2048")
            export = self._remote.export(namespace={"uuid": UUID})
            if KEYED_ATTACH in case.given:
                admit(self._remote, export, dhchap_key=key)
            self._values |= {"$remote": export.nqn, "$port": str(export.port)}
            self.target.rpc("bdev_nvme_set_options", keep_alive_timeout_ms=3_600_000)
        self._untaken = 0
        self.run(*case.given)

    def _fill(self, params):
        return {name: self._values.get(str(value), value) for name, value in params.items()}

    def run(self, *calls):
        for method, params in calls:
            if (method, params) in (VISITOR, STRANGER):
                self._visit((method, params) == VISITOR)
            else:
                self.target.rpc(method, **self._fill(params))

    def _visit(self, is_welcome):
        export = Export(
            NQN if is_welcome else f"{NQN}0", "127.0.0.1", int(self._values["$address"]["trsvcid"])
        )
        with contextlib.nullcontext() if is_welcome else pytest.raises(AssertionError):
            self._connect(export, Identity(HOST)).add_queue()

    def state(self):
        """All that is saved, and all that clients see."""
        questions = [call("framework_get_config", name=name) for name in SECTIONS]
        questions += map(call, ["log_get_level", "log_get_flags", "trace_get_tpoint_group_mask"])
        if "--wait-for-rpc" not in self.case.flags:
            questions += map(call, ["bdev_get_bdevs", "bdev_nvme_get_controllers", "keyring_get_keys"])
            questions += (call(f"nvmf_{name}") for name in ("get_subsystems", "get_transports"))
            questions += [call("nvmf_discovery_get_referrals"), call("nvmf_subsystem_get_listeners", nqn=NQN)]
        batch = [{"id": 0, "method": method, "params": params} for method, params in questions]
        shown = re.sub(r'"cntlid": \d+', "", json.dumps(self.target.rpc_batch(batch)))
        return shown, read_journal(self._state)

    def _is_at_rest(self):
        """A failure that struck a connect or a Keep Alive in the background would show after the answer."""
        paths = [path for each in self.target.rpc("bdev_nvme_get_controllers") for path in each["ctrlrs"]]
        queues = self._remote.rpc("nvmf_subsystem_get_qpairs", nqn=self._values["$remote"])
        return [item["state"] for item in paths + queues] == ["enabled"] * 3 * len(paths)

    def ask(self, point):
        """The response to the case's call on a new connection, or None if that was closed."""
        method, params = self.case.call
        if "--wait-for-rpc" not in self.case.flags:
            self.target.rpc("bdev_wait_for_examine")
        if self._remote:
            wait_until(self._is_at_rest, "the attached controller to have its queues")
        with point, RpcClient(self.target.socket) as client, contextlib.suppress(ConnectionError):
            with contextlib.suppress(BrokenPipeError):
                client.send(method, **self._fill(params))
            return client.receive()
        return None

    def judge(self, point, before, after, result):
        """Make the call. If it has failed, and has changed nothing, make it again."""
        response = self.ask(point)
        if response is None:
            assert point.kind == SYSTEM_CALL and point.call in ("epoll_ctl", "recv", "send")
        elif "result" in response:
            is_reported = '"error": ' in json.dumps(response["result"])  # Of one entry in a list.
            assert is_reported or without_figures(response["result"]) == without_figures(result)
        else:
            assert point.is_named_in(response["error"]["message"]), response
        # Whoever loses the connection is told that the call may have been carried out.
        is_open = response is None or response["id"] is None
        is_done = not is_open and ("result" in response or "was carried out" in response["error"]["message"])
        allowed = [before, after] if is_open else [after if is_done else before]
        # With no memory at all, a change that was saved and then failed cannot be taken out of the state.
        if point.lasts and self.target.log.count("cannot take back") > self._untaken:
            self._untaken = self.target.log.count("cannot take back")
            allowed = [before, (before[0], after[1])]
        state = self._wait_for(*allowed)
        if "result" not in (response or {}) and state[0] == before[0] and (state != after or before == after):
            self.run(self.case.call)
            self._wait_for(after)

    def _wait_for(self, *allowed):
        """A path that has failed takes a moment to connect again."""
        if self._remote:
            with contextlib.suppress(AssertionError):
                wait_until(lambda: self._is_at_rest() and self.state() in allowed)
        state = self.state()
        assert state in allowed, differences(allowed[0], state)
        return state


def name_of(case):
    return case.call[0]


def test_every_method_has_a_case(make_target):
    target = make_target("--module", GUARD_MODULE)
    swept = (
        {name_of(case) for case in CASES + ONCE}
        | IN_THE_SWEEP_OF_THE_START
        | IN_THE_SWEEPS_OF_ARRAYS
        | NEEDS_OTHER_STORAGE
        | GOES_ON_AFTER_ITS_ANSWER
        | NEEDS_TWO_REACTORS
        | ENDS_THE_PROCESS
    )
    # test_lvol_failures.py has the methods for volumes.
    assert swept == {name for name in target.rpc("rpc_get_methods") if "_lvol_" not in name}


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_a_call_is_whole_or_changes_nothing(failures, make_target, connect, tmp_path, case):
    stage = Stage(case, failures, make_target, connect, tmp_path)
    stage.run(case.call, *case.undo)
    before = stage.state()
    result = stage.ask(failures.nowhere())["result"]
    after = stage.state()
    stage.run(*case.undo)

    def attempt(point):
        stage.judge(point, before, after, result)
        stage.run(*case.undo)

    failures.sweep(attempt, stage.target.process)


@pytest.mark.parametrize("case", ONCE, ids=name_of)
def test_a_first_call_is_whole_or_changes_nothing(failures, make_target, connect, tmp_path, case):
    stage = Stage(case, failures, make_target, connect, tmp_path)
    before = stage.state()
    result = stage.ask(failures.nowhere())["result"]
    after = stage.state()

    def attempt(point):
        stage.target.stop()
        shutil.rmtree(tmp_path / "state")
        stage.target.start()
        stage.judge(point, before, after, result)

    failures.sweep(attempt)


def test_a_failed_allocation_in_one_call_spares_a_call_that_waits(failures, make_target):
    target = make_target(env=failures.environment)

    def attempt(point):
        with point, RpcClient(target.socket) as other, contextlib.suppress(ConnectionError):
            other.send("framework_get_reactors")
            other.receive()

    with RpcClient(target.socket) as waiting:
        waiting("log_get_level")
        waiting.send("bdev_get_bdevs", name="late", timeout=1_000_000)
        # Two whole calls on another connection leave the target no way not to have read that one.
        target.rpc("log_get_level")
        target.rpc("log_get_level")
        failures.sweep(attempt, sample=10)
        target.rpc("bdev_null_create", name="late", num_blocks=8, block_size=512)
        assert [bdev["name"] for bdev in waiting.receive()["result"]] == ["late"]

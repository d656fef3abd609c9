"""Each change that a client makes is one line in the log, with its user and without a secret."""

import json
import os
import pwd
import re

import pytest

from support import RpcError, wait_until
from support.http_rpc import PASSWORD, USER, HttpRpc
from support.keys import Key, admit
from support.paths import BUILD

NQN = "nqn.2016-06.io.spdk:cnode1"


def changes(target):
    return re.findall(r"(?m)change by (.*?\)|HTTP .*?:\d+): (\w+) (.*)$", target.log)


def test_each_change_is_one_line_with_its_caller_and_no_query_or_failure_is(make_target, tmp_path):
    web = HttpRpc(tmp_path)
    target = make_target(*web.flags)
    disk = {"name": 'a" = "b\\', "num_blocks": 8, "block_size": 512}
    target.rpc("bdev_null_create", **disk)
    web("nvmf_create_subsystem", nqn=NQN)
    target.rpc("nvmf_subsystem_allow_any_host", nqn=NQN, allow_any_host=True)
    target.rpc("log_set_level", level="NOTICE")
    for query in (("status",), ("doctor",), ("save_config",), ("top", "--once", "-d", "100")):
        target.ctl(*query, status=None)
    with pytest.raises(RpcError):
        target.rpc("nvmf_create_subsystem", nqn=NQN)
    target.rpc("bdev_null_delete", name=disk["name"])

    created, subsystem, opened, _, deleted = changes(target)
    me = f"user {pwd.getpwuid(os.geteuid()).pw_name} (uid {os.geteuid()}, pid {os.getpid()})"
    params, end = json.JSONDecoder().raw_decode(created[2])
    assert created[:2] == (me, "bdev_null_create") and disk.items() <= params.items()
    assert created[2][end:] == " = " + json.dumps(disk["name"])
    assert subsystem[0].startswith(f"HTTP user {USER} at TCP 127.0.0.1:") and NQN in subsystem[2]
    assert json.loads(opened[2]) == {"nqn": NQN, "allow_any_host": True}
    assert deleted[:2] == (me, "bdev_null_delete") and PASSWORD not in target.log


@pytest.mark.parametrize(
    ("method", "level"), [("log_set_level", "WARNING"), ("log_set_print_level", "ERROR")]
)
def test_the_call_that_turns_the_log_of_changes_off_is_in_it(target, method, level):
    target.rpc(method, level=level)
    target.rpc("nvmf_create_subsystem", nqn=NQN)
    target.rpc(method, level="NOTICE")
    wait_until(lambda: '"NOTICE"' in target.log, "the last line")
    assert [(name, json.loads(params)["level"]) for _, name, params in changes(target)] == [
        (method, level),
        (method, "NOTICE"),
    ]


def test_a_key_is_named_but_never_shown(target, tmp_path):
    key = Key(tmp_path)
    admit(target, target.export(), dhchap_key=key)
    target.rpc("bdev_null_create", name=key.text, num_blocks=8, block_size=512)
    *_, host, misplaced = changes(target)
    assert json.loads(host[2])["dhchap_key"] == key.name
    assert "(hidden)" in misplaced[2] and key.encoded not in target.log


def test_secrets_among_a_modules_free_settings_are_hidden(make_target):
    target = make_target("--module", BUILD / "test/e2e/modules/libprobe.so")
    secrets = dict.fromkeys(("key", " Key ", "db_password", "client_secret"), "hunter2")
    target.rpc("bdev_probe_join", settings={"monitor": "here"} | secrets)
    assert '"monitor": "here"' in target.log and "hunter2" not in target.log

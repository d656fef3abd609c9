"""The handlers spell names as the descriptors do, and each check notices a planted mistake."""

import copy
import json

import pytest

from support import BUILD, ROOT, handlers, run

pytestmark = pytest.mark.once

METHODS = "lib/control/methods/"
NULL = "lib/module/null.c"
UNKNOWN = "is not a parameter"


@pytest.fixture(scope="module")
def descriptors():
    return json.loads(run(BUILD / "test/e2e/descriptors/list-descriptors").stdout)


def check(descriptors, path=None, old=None, new=None):
    groups = [handlers.read_sources(ROOT, patterns) for patterns in (handlers.HANDLERS, handlers.CALLERS)]
    for texts in groups:
        if path in texts:
            assert old in texts[path]
            texts[path] = texts[path].replace(old, new, 1)
    return "\n".join(handlers.check(descriptors, *groups))


def test_handlers_and_descriptors_agree(descriptors):
    problems = check(descriptors)
    assert not problems, problems


@pytest.mark.parametrize(
    ("path", "old", "new", "problem"),
    [
        (NULL, '{ "bdev_null_resize"', '{ "bdev_null_resise"', "there is no method 'bdev_null_resise'"),
        (METHODS + "pools.c", "\\tiobuf_set_options", "\\tiobuf_set_option", "no method 'iobuf_set_option'"),
        (METHODS + "setting.c", 'SETTING "nvmf_set_crdt"', 'SETTING "nvmf_crdt"', "no method 'nvmf_crdt'"),
        (
            METHODS + "host.c",
            'find("nvmf_subsystem_remove',
            'find("nvmf_remove',
            "no method 'nvmf_remove_host'",
        ),
        ("lib/control/loader.c", '"framework_wait_init"', '"framework_wait"', "no method 'framework_wait'"),
        ("app/heddlectl/top.c", '"heddle_get_counters"', '"heddle_counters"', "no method 'heddle_counters'"),
        (
            METHODS + "keyring.c",
            '{ "keyring_get_keys", .run = get_keys },',
            "",
            "keyring_get_keys has no handler",
        ),
        # Read directly, through a helper and through tables; and written.
        (NULL, '"new_size"', '"newsize"', f"check_resize: 'newsize' {UNKNOWN}"),
        (METHODS + "host.c", 'saved, "psk"', 'saved, "pks"', f"read_keys: 'pks' {UNKNOWN}"),
        (METHODS + "qos.c", '"r_mbytes_per_sec", MIB', '"r_mbytes", MIB', f"'r_mbytes' {UNKNOWN}"),
        ("lib/schema/nvme.c", '"hostsvcid"', '"hostsvc"', f"'hostsvc' {UNKNOWN}"),
        (NULL, 'call->saved, "uuid"', 'call->saved, "uid"', f"'uid' {UNKNOWN}"),
        # Of another method: in another file, and of the same kind.
        (NULL, '"optimal_write_size"', '"optimal_io_boundary"', f"'optimal_io_boundary' {UNKNOWN}"),
        (NULL, 'call, "new_size"', 'call, "num_blocks"', f"check_resize: 'num_blocks' {UNKNOWN}"),
        (METHODS + "setting.c", '"crdt3"', '"crdt2"', "nvmf_set_crdt: no handler reads 'crdt3'"),
        (
            NULL,
            'call_number(call, "new_size")',
            'call_boolean(call, "new_size")',
            "'new_size' is not a boolean",
        ),
        (METHODS + "setting.c", '"crdt3", 0', '"crdt3", 5', "'crdt3' has the fallback 5"),
        (
            "lib/module/error.c",
            'call_number(call, "num")',
            'param_number(call->params, "num", 0)',
            "has a default",
        ),
        (
            METHODS + "iostat.c",
            'call_string(call, "mode")',
            'param_string(call->params, "mode")',
            "default of 'mode'",
        ),
    ],
)
def test_a_mistake_in_the_code_is_found(descriptors, path, old, new, problem):
    assert problem in check(descriptors, path, old, new)


def test_a_parameter_that_only_another_method_reads_is_found(descriptors):
    planted = copy.deepcopy(descriptors)
    planted["bdev_null_delete"] += [
        each for each in planted["bdev_null_resize"] if each["name"] == "new_size"
    ]
    assert check(planted) == "bdev_null_delete: no handler reads 'new_size'"

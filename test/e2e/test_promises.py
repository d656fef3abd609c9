"""The promises of doc/compatibility.md hold, and each of their guards can fail."""

import functools
import shutil
from dataclasses import replace

import pytest

from support import ROOT, run
from support.control import read_journal, write_journal
from support.promises import BASELINES, RECORD, Verdict, abi, names, state
from support.promises.__main__ import record

pytestmark = pytest.mark.xdist_group("promises")


def name_of(guard):
    return guard.baseline.name


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def copy_of(guard, folder):
    copy = shutil.copytree if guard.baseline.is_dir() else shutil.copy
    return replace(guard, baseline=copy(guard.baseline, folder / guard.baseline.name))


@functools.cache
def read_once(reader):
    return list(reader())


def quick(guard):
    """The programs are asked once for all the tests."""
    return replace(guard, read=lambda: read_once(guard.read))


def check_state(baselines):
    for sample in state.every_release(baselines):
        (sample.compare() if sample.baseline.exists() else Verdict(unrecorded=[name_of(sample)])).check()


@pytest.mark.parametrize("guard", abi.GUARDS, ids=name_of)
def test_the_abi_is_kept(guard):
    guard.compare().check()


@pytest.mark.parametrize("guard", names.GUARDS, ids=name_of)
def test_no_name_has_gone_and_none_is_unrecorded(guard):
    quick(guard).compare().check()


def test_a_state_directory_of_each_release_comes_back_whole():
    check_state(BASELINES)


def test_the_baselines_hold_no_path_of_a_machine_and_no_key():
    text = "".join(
        path.read_text(errors="replace")
        for path in BASELINES.rglob("*")
        if path.is_file() and path.suffix not in (".gz", ".xz")
    )
    paths = text.replace(f'"{state.HERE}/', "").replace(f"'{state.HERE}/", "")
    assert [word for word in ('"/', "'/", "DHHC-1", "NVMeTLSkey") if word in paths] == []


@pytest.mark.parametrize(
    ("guard", "old", "new", "report"),
    [
        (abi.LIBRARY, "heddle_queue_poll", "heddle_queue_peek", "1 Removed"),
        (abi.LIBRARY, "HEDDLE_0.1", "HEDDLE_0.0", "Removed"),
        (abi.LIBRARY, "libheddle.so.0", "libheddle.so.9", "SONAME changed"),
        (abi.LIBRARY, '"keep_alive_ms"', '"keep_alive"', "keep_alive_ms"),
        (abi.LIBRARY, "<return ", '<parameter is-variadic="yes" /><return ', "was removed"),
        (abi.LIBRARY, "heddle_queue_poll", "heddle_queue_peek", "heddle_queue_poll joins the recorded"),
        (abi.DAEMON, "heddle_timer_start", "heddle_timer_begin", "1 Removed"),
    ],
    ids=["function", "version", "soname", "member", "parameter", "joined", "daemon"],
)
def test_a_baseline_with_another_abi_fails(tmp_path, guard, old, new, report):
    guard = copy_of(guard, tmp_path)
    edit(guard.baseline, old, new)
    with pytest.raises(AssertionError, match=report):
        guard.compare().check()


@pytest.fixture
def headers(tmp_path):
    return shutil.copytree(ROOT / "include", tmp_path / "include")


def append(headers, structure, member):
    for header in headers.glob("heddle/*.h"):
        before, opening, rest = header.read_text().partition(f"\nstruct {structure} {{\n")
        header.write_text(before + opening + rest.replace("\n};", f"\n{member}\n}};", 1))


def module_verdict(headers, extra=""):
    """On the example module, built with these headers."""
    source, module = headers / "guard.c", headers / "guard.so"
    source.write_text((ROOT / "doc/examples/guard.c").read_text() + extra)
    run("cc", "-g", "-w", "-shared", "-fPIC", "-fvisibility=hidden", "-I", headers, "-o", module, source)
    return replace(abi.MODULE, binary=module, headers=headers).compare()


def test_members_at_the_end_of_what_may_grow_pass(headers):
    for structure in ("heddle_module", "heddle_method", "heddle_param"):
        append(headers, structure, "uint64_t later;")
    assert (headers / "heddle/module.h").read_text().count("uint64_t later;") == 3
    module_verdict(headers).check()


def test_a_new_function_must_be_recorded(headers):
    verdict = module_verdict(headers, "HEDDLE_API int heddle_later(void) { return 0; }")
    assert verdict == Verdict(unrecorded=["heddle_later"])


def test_a_structure_without_a_size_may_not_grow(headers):
    append(headers, "heddle_error", "int later;")
    assert "int later" in "".join(module_verdict(headers).broken)


@pytest.mark.parametrize(
    ("old", "new", "report"),
    [
        ("uint16_t method_size;", "uint64_t inserted; uint16_t method_size;", "inserted"),
        ("uint16_t param_size;", "int16_t param_size;", "param_size"),
        ("uint32_t effect;", "uint32_t effect, in_padding;", "in_padding"),
        ("(*stop)(void);", "(*stop)(int);", "stop"),
    ],
    ids=["inserted", "retyped", "padding", "callback"],
)
def test_growth_hides_no_other_change(headers, old, new, report):
    append(headers, "heddle_module", "uint64_t later;")
    edit(headers / "heddle/module.h", old, new)
    assert report in "".join(module_verdict(headers).broken)


@pytest.mark.parametrize(
    ("old", "new", "broken"),
    [
        ("HEDDLE_OP_WRITE,", "HEDDLE_OP_NEW, HEDDLE_OP_WRITE,", "HEDDLE_OP_WRITE: 2"),
        ("HEDDLE_IO_FUA (1U << 0)", "HEDDLE_IO_FUA (1U << 7)", "HEDDLE_IO_FUA: 1"),
        ("&0x7ff)", "&0xff)", "HEDDLE_STATUS_CODE"),
        ("#define HEDDLE_FOREVER", "#define HEDDLE_NEW 1\n#define HEDDLE_FOREVER", None),
    ],
    ids=["enumerator", "macro", "function", "addition"],
)
def test_a_constant_may_be_added_but_not_changed(headers, old, new, broken):
    edit(headers / "heddle/heddle.h", old, new)
    verdict = replace(names.CONSTANTS, read=lambda: names.constants(headers)).compare()
    assert broken in "".join(verdict.broken) if broken else verdict == Verdict()


@pytest.mark.parametrize(
    ("guard", "old", "new", "report"),
    [
        (names.METHODS, "bdev_rbd_resize: method", "bdev_rbd_grow: method", "true: bdev_rbd_grow"),
        (names.METHODS, "namespace nsid: integer", "namespace nsid: string", "true: nvmf_subsystem_add_ns"),
        (names.METHODS, "bdev_aio_create filename: required\n", "", "now bdev_aio_create filename: req"),
        (names.METHODS, "bdev_null_create md_size: refused\n", "", "now bdev_null_create md_size: ref"),
        (names.METHODS, "bdev_aio_create uuid: string\n", "", RECORD),
        (names.FLAGS, "nvmf_tgt -m: means --cpumask", "nvmf_tgt -m: means --module", "true: nvmf_tgt -m"),
        (names.FLAGS, "perf --time: takes a", "perf --time: takes no", "true: heddle-perf --time"),
        (names.FLAGS, "heddle-setup bind --user", "heddle-setup bind --owner", "true: heddle-setup bind"),
        (names.FLAGS, "heddlectl export #1: required\n", "", "now heddlectl export #1"),
        (names.FLAGS, "heddlectl status: command\n", "", RECORD),
        (names.FIO_OPTIONS, "hostnqn: string", "hostnqn: integer", "true: hostnqn"),
    ],
)
def test_a_baseline_with_other_names_fails(tmp_path, guard, old, new, report):
    guard = copy_of(quick(guard), tmp_path)
    edit(guard.baseline, old, new)
    with pytest.raises(AssertionError, match=report):
        guard.compare().check()


@pytest.fixture
def sample(tmp_path):
    return copy_of(state.State(BASELINES / "state-0.1.0"), tmp_path)


def test_a_release_without_a_sample_fails(tmp_path):
    with pytest.raises(AssertionError, match=f"{RECORD}.*\nstate-"):
        check_state(tmp_path)


def test_lost_reservations_and_a_lost_record_are_noticed(sample):
    directory = sample.baseline / "state"
    next(directory.glob("reservations-*")).unlink()
    entries = read_journal(directory)
    del entries["limits\tNull"]
    write_journal(directory, entries)
    report = "\n".join(sample.compare().broken)
    assert "/registrants was" in report
    assert "Null/assigned_rate_limits/rw_ios_per_sec was 20000, and is 0" in report


def test_a_pending_record_that_is_not_understood_is_noticed(tmp_path):
    sample = copy_of(state.State(BASELINES / "state-0.2.0"), tmp_path)
    entries = read_journal(sample.baseline / "devices")
    call = entries["transport\tRDMA"]
    entries["transport\tRDMA"] = call | {"params": call["params"] | {"forgotten": 1}}
    write_journal(sample.baseline / "devices", entries)
    assert "transport RDMA is not understood" in "".join(sample.compare().broken)


def test_a_journal_that_does_not_load_is_noticed(sample):
    edit(sample.baseline / "state/journal", "SHARED", "SHORED")
    assert "is damaged" in "".join(sample.compare().broken)


def test_recording_adds_names_but_drops_one_only_by_force(tmp_path, sample):
    guard = names.Names(tmp_path / "names.txt", lambda: ["new: method", "new name: required", "old: method"])
    whole = "new name: required\nnew: method\nold: method\n"
    journal = (sample.baseline / "state/journal").read_bytes()
    guard.baseline.write_text("old: method\n")
    assert (record([guard], sample, force=False), guard.baseline.read_text()) == (0, whole)
    guard.baseline.write_text("gone: method\n")
    assert (record([guard], sample, force=False), guard.baseline.read_text()) == (1, "gone: method\n")
    assert (record([guard], sample, force=True), guard.baseline.read_text()) == (0, whole)
    assert (sample.baseline / "state/journal").read_bytes() == journal


def test_a_sample_that_is_recorded_now_comes_back_whole(tmp_path):
    fresh = state.State(tmp_path / "state")
    assert record([], fresh, force=False) == 0
    fresh.compare().check()

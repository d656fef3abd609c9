"""The keyring, key files, gen-key, and where a key must never appear."""

import contextlib
import json
import os
import zlib
from base64 import b64decode
from errno import EACCES

import pytest

from support import HEDDLECTL, SANITIZED, RpcError, run, wait_until
from support.initiator import fails
from support.keys import HOST_NQN, Key, admit, register, set_keys, texts
from support.tls import secure_export, tls_key


def test_a_key_file_must_be_private_whole_and_named_absolutely(target, tmp_path):
    key = Key(tmp_path)

    def refuse(message, name="k", path=key.path):
        with pytest.raises(RpcError, match=message) as failure:
            target.rpc("keyring_file_add_key", name=name, path=str(path))
        assert key.encoded[:20] not in str(failure.value)

    for mode in (0o640, 0o604, 0o620):
        key.path.chmod(mode)
        refuse("chmod 600")
    key.path.chmod(0o600)
    refuse("absolute", path=key.name)
    refuse("absolute", path=key.text)
    refuse("not the key", name=key.text)
    refuse("regular file", path=tmp_path)
    refuse("No such file", path=tmp_path / "absent")
    for content, message in (
        ("", "empty"),
        (key.text[:-1], "damaged"),
        (key.text * 2, "damaged"),
        ("x", "no key"),
    ):
        key.path.write_text(content)
        refuse(message)
    if os.geteuid() == 0:
        key.write()
        os.chown(key.path, 12345, -1)
        refuse("chown")
    assert target.rpc("keyring_get_keys") == []


def test_hosts_name_keys_that_exist(target, tmp_path):
    export, key = target.export(), Key(tmp_path)
    tls = register(target, dhchap_key=Key(tmp_path, prefix="NVMeTLSkey-1"))
    for names, message in (
        ({"dhchap_key": "absent"}, "not in the keyring"),
        ({"dhchap_key": key.text}, "not the key"),
        (register(target, dhchap_ctrlr_key=key), "needs 'dhchap_key'"),
        (tls, "DHHC-1 key is needed"),
    ):
        with pytest.raises(RpcError, match=message):
            target.rpc("nvmf_subsystem_add_host", nqn=export.nqn, host=HOST_NQN, **names)
    with pytest.raises(RpcError, match="does not exist"):
        set_keys(target, export, dhchap_key=key)
    with pytest.raises(RpcError, match="exists"):
        target.rpc("keyring_file_add_key", name=key.name, path=str(key.path))
    admit(target, export, dhchap_key=key)
    (subsystem,) = target.rpc("nvmf_get_subsystems", nqn=export.nqn)
    assert subsystem["hosts"] == [{"nqn": HOST_NQN, "dhchap_key": key.name}]
    expected = {"name": key.name, "module": "keyring_file", "removed": False, "probed": False, "refcnt": 2}
    assert expected | {"path": str(key.path)} in target.rpc("keyring_get_keys")
    assert key.encoded not in target.log


def test_a_host_whose_key_is_gone_is_refused_and_no_other(make_target, tmp_path, initiator):
    target = make_target("--state-dir", tmp_path / "state")
    old, key, other = Key(tmp_path), Key(tmp_path), "nqn.2016-06.io.example:other"
    export = admit(target, admit(target, target.export(), dhchap_key=old), other)
    set_keys(target, export, dhchap_key=key)
    target.kill()
    key.path.unlink()
    target.start()
    target.rpc("framework_wait_init")
    target.rpc("nvmf_subsystem_allow_any_host", nqn=export.nqn, allow_any_host=True)
    initiator.connect(export, host_nqn=other)
    for options in ({}, texts(dhchap_key=key)):
        with fails(EACCES):
            initiator.connect(export, host_nqn=HOST_NQN, **options)
    wait_until(lambda: f"key {key.name} is not in the keyring" in target.log, "the log")

    key.write()
    wait_until(lambda: len(target.rpc("keyring_get_keys")) == 2, "the key to come back")
    initiator.connect(export, host_nqn=HOST_NQN, **texts(dhchap_key=key)).queue().read(0, 512)


def keys_in_memory(process, keys):
    """The names of those of which a part is in the process's writable memory."""
    found = set()
    with open(f"/proc/{process.pid}/maps") as maps, open(f"/proc/{process.pid}/mem", "rb", 0) as memory:
        for span, permissions, *_ in [line.split() for line in maps]:
            start, end = (int(address, 16) for address in span.split("-"))
            if permissions == "rw-p":
                with contextlib.suppress(OSError):  # It may have been unmapped since.
                    data = os.pread(memory.fileno(), end - start, start)
                    found |= {
                        k.name for k in keys if k.secret[16:] in data or k.encoded[20:40].encode() in data
                    }
    return found


def test_a_removed_key_is_nowhere_in_the_daemons_memory(target, tmp_path, initiator):
    keys = {"dhchap_key": Key(tmp_path), "dhchap_ctrlr_key": Key(tmp_path, 1), "psk": tls_key(tmp_path)}
    export = secure_export(target, "aio", **keys)
    initiator.connect(export, host_nqn=HOST_NQN, **texts(**keys)).queue().read(0, 512)
    target.rpc("nvmf_subsystem_remove_host", nqn=export.nqn, host=HOST_NQN)
    left = list(keys.values())
    while left:
        target.rpc("keyring_file_remove_key", name=left.pop().name)
        if not SANITIZED:  # Its shadow memory is too large to read.
            assert keys_in_memory(target.process, keys.values()) == {key.name for key in left}


def test_no_key_reaches_the_log_results_or_saved_state(make_target, tmp_path, initiator):
    target = make_target("--state-dir", tmp_path / "state")
    target.rpc("log_set_level", level="DEBUG")
    target.rpc("log_set_print_level", level="DEBUG")
    keys = {"dhchap_key": Key(tmp_path, 1), "dhchap_ctrlr_key": Key(tmp_path)}
    export = admit(target, target.export(), **keys)
    initiator.connect(export, host_nqn=HOST_NQN, **texts(**keys)).queue().read(0, 512)
    config = target.ctl("save_config").stdout
    results = [target.rpc("keyring_get_keys"), target.rpc("nvmf_get_subsystems")]
    results.append(target.rpc("nvmf_subsystem_get_qpairs", nqn=export.nqn))
    state = b"".join(path.read_bytes() for path in (tmp_path / "state").rglob("*") if path.is_file())
    everything = (config + json.dumps(results) + target.ctl("status").stdout + target.log).encode() + state
    for key in keys.values():
        assert str(key.path).encode() in state
        for form in (key.encoded[:24].encode(), key.secret[:8], key.secret[:8].hex().encode()):
            assert form.lower() not in everything.lower()

    (tmp_path / "config.json").write_text(config)
    target.stop()
    again = make_target("-c", tmp_path / "config.json")
    again.rpc("framework_wait_init")
    initiator.connect(export, host_nqn=HOST_NQN, **texts(**keys))


@pytest.mark.parametrize(
    ("arguments", "start", "length"),
    [
        ("dhchap", "DHHC-1:00:", 32),
        ("dhchap -l 48", "DHHC-1:00:", 48),
        ("dhchap -m 3", "DHHC-1:03:", 64),
        ("tls", "NVMeTLSkey-1:01:", 32),
        ("tls -m 2", "NVMeTLSkey-1:02:", 48),
    ],
)
def test_gen_key_makes_keys_that_nvme_cli_accepts(arguments, start, length):
    first, second = (run(HEDDLECTL, "gen-key", *arguments.split()).stdout.strip() for _ in range(2))
    assert first.startswith(start) and first != second
    packed = b64decode(first.split(":")[2])
    assert packed[length:] == zlib.crc32(packed[:length]).to_bytes(4, "little")
    check = ["/usr/sbin/nvme", f"check-{arguments.split()[0]}-key"]
    if "--keydata" in run(*check, "--help", status=None).stderr:  # Newer releases print the key's identity.
        assert run(*check, "-d", first, "-n", "nqn.a", "-c", "nqn.b").stdout.endswith(" nqn.a nqn.b\n")
    else:
        assert "Key is valid" in run(*check, "-k", first).stdout


def test_gen_key_writes_a_private_file_and_never_over_another(target, tmp_path):
    path = tmp_path / "new.key"
    assert run(HEDDLECTL, "gen-key", "dhchap", path).stdout == ""
    text = path.read_text()
    target.ctl("keyring_file_add_key", "new", path)
    assert "File exists" in run(HEDDLECTL, "gen-key", "dhchap", path, status=1).stderr
    assert path.read_text() == text
    assert "0 to 2" in run(HEDDLECTL, "gen-key", "tls", "-m", "3", status=1).stderr

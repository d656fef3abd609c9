"""Keys and their files, made without Heddle, and hosts that have them."""

import base64
import itertools
import os
import struct
import zlib

HOST_NQN = "nqn.2016-06.io.example:keyholder"
HASHES = {"sha256": 1, "sha384": 2, "sha512": 3}
GROUPS = {"null": 0, "ffdhe2048": 1, "ffdhe3072": 2, "ffdhe4096": 3, "ffdhe6144": 4, "ffdhe8192": 5}

_numbers = itertools.count(1)


class Key:
    """A random key in a file that only its owner can read."""

    def __init__(self, directory, transform=0, length=None, prefix="DHHC-1"):
        self.transform = transform
        self.secret = os.urandom(length or (32, 32, 48, 64)[transform])
        self.encoded = base64.b64encode(self.secret + struct.pack("<I", zlib.crc32(self.secret))).decode()
        self.text = f"{prefix}:{transform:02}:{self.encoded}:"
        self.name = f"key{next(_numbers)}"
        self.path = directory / self.name
        self.write()

    def write(self):
        self.path.touch(0o600)
        self.path.write_text(self.text + "\n")


def texts(**keys):
    """As the library's options."""
    return {use: key.text for use, key in keys.items() if key}


def register(target, **keys):
    """Put keys into a target's keyring. Returns their names, as parameters."""
    known = {entry["name"] for entry in target.rpc("keyring_get_keys")}
    for key in {key for key in keys.values() if key and key.name not in known}:
        target.rpc("keyring_file_add_key", name=key.name, path=str(key.path))
    return {use: key.name for use, key in keys.items() if key}


def admit(target, export, host=HOST_NQN, **keys):
    """Close a subsystem to strangers, and add a host with keys such as dhchap_key=Key(...)."""
    target.rpc("nvmf_subsystem_allow_any_host", nqn=export.nqn, allow_any_host=False)
    target.rpc("nvmf_subsystem_add_host", nqn=export.nqn, host=host, **register(target, **keys))
    return export


def set_keys(target, export, host=HOST_NQN, **keys):
    target.rpc("nvmf_subsystem_set_keys", nqn=export.nqn, host=host, **register(target, **keys))


def revoke_previous_keys(target, export, host=HOST_NQN):
    target.rpc("heddle_revoke_previous_keys", nqn=export.nqn, host=host)


def restricted_target(make_target, digest, group):
    """A target that allows one hash and one group."""
    target = make_target("--wait-for-rpc")
    target.rpc("nvmf_set_config", dhchap_digests=[digest], dhchap_dhgroups=[group])
    target.rpc("framework_start_init")
    return target


def algorithms_in_use(target, export):
    """The (hash, group) of each queue."""
    queues = target.rpc("nvmf_subsystem_get_qpairs", nqn=export.nqn)
    return [(queue["auth"]["digest"], queue["auth"]["dhgroup"]) for queue in queues if "auth" in queue]

"""NVMe's TLS keys derived in Python, and `openssl s_client` as a tunnel for the raw host."""

import base64
import contextlib
import hashlib
import hmac
import socket
import struct
import subprocess
from dataclasses import replace

from support.keys import HOST_NQN, Key, admit
from support.process import DEADLINE
from support.raw import Queue

SUITES = {32: "TLS_AES_128_GCM_SHA256", 48: "TLS_AES_256_GCM_SHA384"}


def tls_key(directory, transform=1, length=None):
    return Key(directory, transform, length, "NVMeTLSkey-1")


def secure_export(target, kind="malloc", **keys):
    """A subsystem with HOST_NQN and its keys, and one listener, which demands TLS."""
    export = admit(target, target.export(kind), **keys)
    target.rpc("nvmf_subsystem_remove_listener", nqn=export.nqn, listen_address=export.listen_address)
    return replace(export, port=target.listen(export.nqn, secure_channel=True).port)


# The arguments of derive() for each way in which releases of libnvme differ, in our initiator's order.
DERIVATIONS = {
    "0 standard": {},
    "0 libnvme 1.13": {"libnvme": 13},
    "1 standard": {"version": 1},
    "1 libnvme 1.13": {"version": 1, "libnvme": 13},
    "1 libnvme 1.8": {"version": 1, "libnvme": 8},
    "0 libnvme 1.4": {"libnvme": 4},
    "0 libnvme 1.8 old OpenSSL": {"libnvme": 8, "old_openssl": True},
    "1 libnvme 1.13 old OpenSSL": {"version": 1, "libnvme": 13, "old_openssl": True},
    "1 libnvme 1.8 old OpenSSL": {"version": 1, "libnvme": 8, "old_openssl": True},
}


def _hkdf_label(size, label, context):
    return struct.pack(">HB", size, len(label)) + label + bytes([len(context)]) + context


def derive(key, subnqn, hostnqn=HOST_NQN, version=0, libnvme=16, old_openssl=False):
    """Returns the identity and the key of TLS. `libnvme` is its minor version; 1.16 follows the standard."""
    size = len(key.secret)
    digest, number = {32: ("sha256", "01"), 48: ("sha384", "02")}[size]

    def expand(secret, label, context):
        label, context = f"tls13 {label}".encode(), context.encode()
        if libnvme >= 16:
            info = _hkdf_label(size, label, context)
        else:
            info = context if old_openssl else struct.pack("<H", size) * (libnvme >= 7) + label + context
        return hmac.digest(hmac.digest(bytes(size), secret, digest), info + b"\1", digest)

    retained = expand(key.secret, "HostNQN", hostnqn) if key.transform else key.secret
    identity = context = f"NVMe{version}R{number} {hostnqn} {subnqn}"
    if version == 1:
        proof = hmac.digest(retained, f"{hostnqn} {subnqn} NVMe-over-Fabrics".encode(), digest)
        encoded = base64.b64encode(proof).decode()
        identity += f" {encoded}"
        context = identity if libnvme < 10 else encoded if old_openssl else f"{number} {encoded}"
    return identity, expand(retained, "nvme-tls-psk", context)


def is_bound_to(record, psk):
    """Whether the one binder of a record with a ClientHello was made with a key of 32 bytes."""
    secret = hmac.digest(bytes(32), psk, "sha256")
    for label, context in ((b"tls13 ext binder", hashlib.sha256().digest()), (b"tls13 finished", b"")):
        secret = hmac.digest(secret, _hkdf_label(32, label, context) + b"\1", "sha256")
    return record[-32:] == hmac.digest(secret, hashlib.sha256(record[5:-35]).digest(), "sha256")


def psk_flags(directory, psk):
    """OpenSSL's programs take a bare -psk for SHA-256 only, so this writes a session, in DER."""

    def field(tag, content):
        return bytes([tag, len(content)]) + content

    suite = bytes([0x13, 1 if len(psk) == 32 else 2])
    session = field(
        0x30, field(2, b"\1") + field(2, b"\3\4") + field(4, suite) + field(4, b"") + field(4, psk)
    )
    path = directory / f"session{psk[:4].hex()}.pem"
    name = "SSL SESSION PARAMETERS"
    path.write_text(f"-----BEGIN {name}-----\n{base64.encodebytes(session).decode()}-----END {name}-----\n")
    return ["-psk_session", str(path), "-ciphersuites", SUITES[len(psk)]]


class Tunnel(Queue):
    """A raw queue whose bytes pass through `openssl s_client`. Making it fails if the handshake does."""

    def __init__(self, export, directory, identity, psk, *flags):
        self._command = ["openssl", "s_client", "-quiet", "-nocommands", "-no_ign_eof", *flags]
        self._command += ["-connect", f"{export.address}:{export.port}", "-psk_identity", identity]
        self._command += psk_flags(directory, psk)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            super().__init__(export)
            on_failure.pop_all()

    def dial(self, export):
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(self._command, stdin=theirs, stdout=theirs)
        ours.settimeout(DEADLINE)
        return ours

    def close(self):
        super().close()
        self._process.kill()
        self._process.wait()

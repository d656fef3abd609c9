"""NVMe's TLS keys derived in Python, and `openssl s_client` as a tunnel for the raw host."""

import base64
import contextlib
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


def derive(key, subnqn, hostnqn=HOST_NQN, version=0, old_libnvme=False):
    """Returns the identity and the key of TLS."""
    size = len(key.secret)
    digest, number = {32: ("sha256", "01"), 48: ("sha384", "02")}[size]

    def expand(secret, label, context):
        label, context = f"tls13 {label}".encode(), context.encode()
        info = struct.pack(">HB", size, len(label)) + label + bytes([len(context)]) + context
        if old_libnvme:
            info = struct.pack("<H", size) + label + context
        return hmac.digest(hmac.digest(bytes(size), secret, digest), info + b"\1", digest)

    retained = expand(key.secret, "HostNQN", hostnqn) if key.transform else key.secret
    identity = context = f"NVMe{version}R{number} {hostnqn} {subnqn}"
    if version == 1:
        proof = hmac.digest(retained, f"{hostnqn} {subnqn} NVMe-over-Fabrics".encode(), digest)
        identity, context = (f"{start} {base64.b64encode(proof).decode()}" for start in (identity, number))
    return identity, expand(retained, "nvme-tls-psk", context)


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

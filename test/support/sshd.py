"""An SSH server on 127.0.0.1 with its own port and keys, which lets in only the user who runs the tests."""

import contextlib
import getpass
import os

import pytest

from support.net import free_port
from support.paths import CACHE
from support.process import Process, run, wait_until

SSHD = CACHE / "sshd/usr/sbin/sshd"


@contextlib.contextmanager
def sshd(directory):
    """Yields ssh's options. With them, any name leads to this server."""
    if not SSHD.exists():
        pytest.skip("sshd is missing: run test/support/get-sshd")
    for key in ("host", "user"):
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / key)
    port = free_port()
    (directory / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {directory}/host\nAuthorizedKeysFile {directory}/user.pub\n"
        "PidFile none\nStrictModes no\nAuthenticationMethods publickey\nDisableForwarding yes\n"
    )
    (directory / "known_hosts").write_text(f"lab {(directory / 'host.pub').read_text()}")
    (directory / "ssh_config").write_text(
        f"HostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\nIdentityFile {directory}/user\n"
        f"IdentitiesOnly yes\nHostKeyAlias lab\nUserKnownHostsFile {directory}/known_hosts\n"
    )
    command = [SSHD, "-D", "-e", "-f", directory / "sshd_config"]
    if os.geteuid() == 0:
        # Root's sshd wants a user and a folder that only an installation makes. It gets them in private.
        with open("/etc/passwd") as users:
            (directory / "passwd").write_text(users.read() + "sshd:x:65533:65534::/run/sshd:/bin/false\n")
        prepare = 'mount -t tmpfs none /run && mkdir /run/sshd && mount --bind "$0" /etc/passwd && exec "$@"'
        command = ["unshare", "--mount", "sh", "-c", prepare, directory / "passwd", *command]
    with Process(*command) as server:
        wait_until(lambda: "Server listening" in server.output or not server.running, "sshd")
        assert server.running, server.output
        yield ["-F", str(directory / "ssh_config")]

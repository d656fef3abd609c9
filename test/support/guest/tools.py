"""Debian 13's nvme-cli, tlshd, keyctl and blkpr, which run in a root of their own from test/vm/get-tools."""

import contextlib
import functools
import socket
import struct
from pathlib import Path

import pytest

from support.guest.kernel import modprobe, write_attributes
from support.paths import CACHE
from support.process import Process, run, wait_until

TOOLS = CACHE / "guest-tools-2"
NVME_COMMAND = ["chroot", TOOLS, "/usr/sbin/nvme"]
NETLINK_GENERIC = "16"
TCP_ULP, SOL_TLS, TLS_TX, TLS_1_3_VERSION, TLS_CIPHER_AES_GCM_128 = 31, 282, 1, 0x0304, 51


@functools.cache
def _prepare_kernel():
    """The first use of the kernel's TLS loads its ciphers, which under emulation can outlast a handshake."""
    modprobe("nvme-tcp", "nvmet-tcp", "tls")
    for module in ("nvme_tcp", "nvmet_tcp"):
        write_attributes(Path("/sys/module", module, "parameters"), tls_handshake_timeout=60)
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as end,
    ):
        end.setsockopt(socket.IPPROTO_TCP, TCP_ULP, b"tls")
        end.setsockopt(SOL_TLS, TLS_TX, struct.pack("HH36x", TLS_1_3_VERSION, TLS_CIPHER_AES_GCM_128))


def _keyctl(*arguments):
    return run("chroot", TOOLS, "/usr/bin/keyctl", *arguments).stdout


class Tools(contextlib.ExitStack):
    """Inside a `with` block tlshd runs. Leaving it empties the kernel's keyring of NVMe."""

    def __enter__(self):
        if not TOOLS.is_dir():
            pytest.skip("Debian 13's nvme-cli and tlshd are missing: scripts/test unpacks them")
        _prepare_kernel()
        with contextlib.ExitStack() as stack:
            for name in ("proc", "sys", "dev", "run"):
                run("mount", "--bind", f"/{name}", TOOLS / name)
                stack.callback(run, "umount", "--lazy", TOOLS / name)
            stack.callback(self.clear_keys)
            self._tlshd = stack.enter_context(Process("chroot", TOOLS, "/usr/sbin/tlshd", "--stderr"))
            stack.callback(lambda: print(f"--- tlshd ---\n{self._tlshd.output[-8000:]}"))
            wait_until(self._tlshd_listens, "tlshd to listen to the kernel")
            self.push(stack.pop_all())
        return self

    def _tlshd_listens(self):
        """Until it has joined its multicast group, the kernel fails every handshake."""
        assert self._tlshd.running, self._tlshd.output
        sockets = [line.split() for line in Path("/proc/net/netlink").read_text().splitlines()[1:]]
        # libnl keeps the process ID in the low 22 bits of its port.
        return any(
            protocol == NETLINK_GENERIC and int(port) % (1 << 22) == self._tlshd.pid and int(groups, 16)
            for _, protocol, port, groups, *_ in sockets
        )

    def nvme(self, *arguments, **options):
        """Options as for run()."""
        return run(*NVME_COMMAND, *arguments, **options)

    def blkpr(self, *arguments, **options):
        """Options as for run()."""
        return run("chroot", TOOLS, "/usr/sbin/blkpr", *arguments, **options)

    def insert_key(self, text, hostnqn, subnqn, *flags):
        """Load a key into the kernel, for its host or for nvmet."""
        self.nvme("check-tls-key", "--insert", "-d", text, "-n", hostnqn, "-c", subnqn, *flags)

    def describe_key(self, serial):
        """The identity of a key, by its number in hexadecimal."""
        return _keyctl("rdescribe", f"0x{serial}").split(";", 4)[4]

    def clear_keys(self):
        _keyctl("clear", "%:.nvme")

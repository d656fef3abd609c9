"""Ports that no other test and no outgoing connection can take."""

import socket

_held = []


def free_port():
    """A TCP port that stays reserved, also while a target restarts, until the test file ends.

    The reservation is a socket that is bound but does not listen: the kernel then hands the port to nobody
    else, refuses connections to it, and lets a server with SO_REUSEADDR listen on it.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    _held.append(holder)
    return holder.getsockname()[1]


def release_ports():
    while _held:
        _held.pop().close()


def address_family(address):
    return "IPv6" if ":" in address else "IPv4"

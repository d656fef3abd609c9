"""A relay that cuts, severs, freezes and fragments connections, for as long as a soak lasts."""

import contextlib
import random
import socket
import threading
import time

from support.scripted_target import Relay

SMALL_PIECES = 24  # At the start of each read. The rest goes in larger ones, or nothing would get done.


class Link:
    """One connection. Unless it is severed, each end learns of a close only when the other has closed."""

    def __init__(self, near, far):
        self.near, self.far = near, far
        self.thawed = {near: threading.Event(), far: threading.Event()}  # By the source of the bytes.
        self.passes_close = threading.Event()
        self.thaw()
        self.allowance = None  # The bytes that may pass before it is cut.

    def sever(self):
        """Close the host's end, as a proxy may. The target hears of it only after thaw()."""
        self.passes_close.clear()
        self.thawed[self.near].clear()
        with contextlib.suppress(OSError):
            self.near.shutdown(socket.SHUT_WR)

    def thaw(self):
        for event in (*self.thawed.values(), self.passes_close):
            event.set()

    def cut(self):
        self.allowance = 0
        with contextlib.suppress(OSError):
            self.far.shutdown(socket.SHUT_WR)


class FaultyRelay(Relay):
    """`counts` is a Counter of what the faults have really struck."""

    def __init__(self, export, counts):
        super().__init__(export)
        self.links = []
        self.fragmenting = False
        self._counts = counts

    def __exit__(self, *_):
        self.thaw()
        super().__exit__()

    def thaw(self):
        for link in list(self.links):
            link.thaw()

    def spawn(self, function, *arguments):
        self._threads[1:] = [thread for thread in self._threads[1:] if thread.is_alive()]
        super().spawn(function, *arguments)

    def serve(self, near):
        try:
            with near, socket.create_connection(self._destination) as far:
                far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                link = Link(near, far)
                self.links.append(link)
                answers = threading.Thread(target=self._carry, args=(link, far, near))
                answers.start()
                self._carry(link, near, far)
                answers.join()
                self.links.remove(link)
        finally:
            self.sockets.remove(near)

    def _carry(self, link, source, sink):
        pieces = random.Random(source.fileno())
        with contextlib.suppress(OSError):
            while data := self.take(source):
                if not link.thawed[source].is_set():
                    self._counts["frozen_bytes"] += len(data)
                    link.thawed[source].wait()
                with contextlib.suppress(OSError):
                    self._pass(link, sink, memoryview(data), pieces)
        link.thawed[source].wait()
        link.passes_close.wait()
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def _pass(self, link, sink, data, pieces):
        if (allowance := link.allowance) is not None:
            if len(data) > allowance:
                sink.sendall(data[:allowance])
                self._counts["cut_in_transfer"] += allowance > 0
                link.cut()
                return
            link.allowance = allowance - len(data)
        sent = 0
        while self.fragmenting and data:
            size = pieces.randint(1, 1 << (pieces.randrange(8) if sent < SMALL_PIECES else 15))
            sink.sendall(data[:size])
            data, sent = data[size:], sent + 1
            self._counts["fragments"] += 1
            time.sleep(1e-5)  # Or the kernel joins them again.
        sink.sendall(data)

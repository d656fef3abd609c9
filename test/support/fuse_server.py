"""A FUSE server that stops answering on request. It is a process of its own: see hung.py.

usage: fuse_server.py SECONDS FOLDER MOUNT_POINT...

Every mount shows the files of FOLDER, whose names and attributes the kernel may keep for SECONDS.
It reads the lines "hang", "resume" and "fail", and answers each.
After "fail", the next sync fails.
While it hangs it still takes requests, since then not even SIGKILL ends the wait of those who made them.
"""

import ctypes
import errno
import os
import selectors
import struct
import sys

LOOKUP, GETATTR, SETATTR, OPEN, READ, WRITE, STATFS = 1, 3, 4, 14, 15, 16, 17
RELEASE, FSYNC, FLUSH, INIT = 18, 20, 25, 26
UNANSWERED = {2, 36, 42}  # FORGET, INTERRUPT and BATCH_FORGET.
ASYNC_READ, BIG_WRITES, ASYNC_DIO = 1 << 0, 1 << 5, 1 << 15  # As libfuse has them by default.
MAX_WRITE = 128 * 1024
REQUEST = struct.Struct("IIQQ16x")


class Files:
    def __init__(self, seconds, folder):
        self._seconds = seconds
        self._descriptors = [-1, os.open(folder, os.O_RDONLY)]  # By node.
        self._nodes = {}
        self.fails_next_sync = False

    def _attributes(self, node):
        status = os.fstat(self._descriptors[node])
        sizes = (node, status.st_size, status.st_blocks)
        return struct.pack("QQQ36xII12xI4x", *sizes, status.st_mode, status.st_nlink, 4096)

    def _look_up(self, name):
        if name not in self._nodes:
            self._descriptors.append(os.open(name, os.O_RDWR, dir_fd=self._descriptors[1]))
            self._nodes[name] = len(self._descriptors) - 1
        node = self._nodes[name]
        return struct.pack("Q8xQQ8x", node, self._seconds, self._seconds) + self._attributes(node)

    def answer(self, opcode, node, body):
        if opcode == INIT:
            return struct.pack("IIII4xI40x", 7, 31, MAX_WRITE, ASYNC_READ | BIG_WRITES | ASYNC_DIO, MAX_WRITE)
        if opcode == LOOKUP:
            return self._look_up(body.rstrip(b"\0"))
        if opcode in (GETATTR, SETATTR):
            return struct.pack("Q8x", self._seconds) + self._attributes(node)
        if opcode in (READ, WRITE):
            offset, size = struct.unpack_from("8xQI", body)
            if opcode == READ:
                return os.pread(self._descriptors[node], size, offset)
            return struct.pack("I4x", os.pwrite(self._descriptors[node], body[40:], offset))
        if opcode == FSYNC and self.fails_next_sync:
            self.fails_next_sync = False
            raise OSError(errno.EIO, "as asked")
        if opcode in (OPEN, STATFS, RELEASE, FSYNC, FLUSH):
            return bytes({OPEN: 16, STATFS: 80}.get(opcode, 0))
        raise OSError(errno.ENOSYS, "not implemented")

    def serve(self, channel, request):
        _, opcode, unique, node = REQUEST.unpack_from(request)
        if opcode in UNANSWERED:
            return
        try:
            error, reply = 0, self.answer(opcode, node, request[REQUEST.size :])
        except OSError as failure:
            error, reply = -failure.errno, b""
        try:
            os.write(channel, struct.pack("IiQ", 16 + len(reply), error, unique) + reply)
        except FileNotFoundError:
            return  # It was unmounted meanwhile.


def mount(point):
    channel = os.open("/dev/fuse", os.O_RDWR | os.O_NONBLOCK)
    options = f"fd={channel},rootmode=40000,user_id=0,group_id=0,allow_other".encode()
    if ctypes.CDLL(None, use_errno=True).mount(b"test", point.encode(), b"fuse", ctypes.c_ulong(0), options):
        raise OSError(ctypes.get_errno(), f"cannot mount {point}")
    return channel


def main():
    files, selector, held = Files(int(sys.argv[1]), sys.argv[2]), selectors.DefaultSelector(), None
    for channel in [0, *map(mount, sys.argv[3:])]:
        selector.register(channel, selectors.EVENT_READ)
    print("mounted", flush=True)
    while True:
        for key, _ in selector.select():
            try:
                data = os.read(key.fd, 2 * MAX_WRITE)
            except OSError as failure:
                if failure.errno == errno.ENODEV:
                    selector.unregister(key.fd)
                continue
            if not data:
                return
            if key.fd == 0:
                for channel, request in held or []:
                    files.serve(channel, request)
                files.fails_next_sync = data == b"fail\n"
                held = [] if data == b"hang\n" else None
                print("done", flush=True)
            elif held is None:
                files.serve(key.fd, data)
            else:
                held.append((key.fd, data))


if __name__ == "__main__":
    main()

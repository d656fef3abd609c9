"""A JSON-RPC client for the target's Unix socket."""

import json
import socket

from support.process import DEADLINE


class RpcError(Exception):
    def __init__(self, method, error):
        super().__init__(f"{method}: {error['message']} ({error['code']})")
        self.code = error["code"]
        self.message = error["message"]


class RpcClient:
    """One connection. client("method", name=value, ...) returns the result or raises RpcError."""

    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(DEADLINE)
        try:
            self.socket.connect(str(path))
        except OSError:
            self.socket.close()
            raise
        self._lines = self.socket.makefile("rb")
        self._last_id = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._lines.close()
        self.socket.close()

    def send(self, method, /, **params):
        """Send a request without waiting, and return its ID."""
        self._last_id += 1
        request = {"jsonrpc": "2.0", "id": self._last_id, "method": method}
        if params:
            request["params"] = params
        self.socket.sendall(json.dumps(request).encode())
        return self._last_id

    def receive(self):
        """The next response, whole."""
        line = self._lines.readline()
        if not line:
            raise ConnectionError("the RPC server closed the connection")
        return json.loads(line)

    def __call__(self, method, /, **params):
        __tracebackhide__ = True
        request_id = self.send(method, **params)
        response = self.receive()
        assert response["id"] == request_id, response
        if "error" in response:
            raise RpcError(method, response["error"])
        return response["result"]

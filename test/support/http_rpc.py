"""A target with --rpc-http, and a client for it."""

import base64
import http.client
import itertools
import json
import ssl

from support.net import free_port
from support.process import DEADLINE, run
from support.rpc import RpcError

USER, PASSWORD = "cinder", "s3cr:et é"


def basic(user=USER, password=PASSWORD):
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}


def write_private(path, content):
    path.touch(0o600)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def make_certificate(directory, name="tls"):
    """Self-signed, for 127.0.0.1. Returns the paths of the certificate and of its key."""
    paths = directory / f"{name}.crt", directory / f"{name}.key"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=heddle"
    alias = "subjectAltName=IP:127.0.0.1"
    run("openssl", *options.split(), "-addext", alias, "-out", paths[0], "-keyout", paths[1])
    return paths


class HttpRpc:
    """`flags` are for nvmf_tgt. client("method", name=value, ...) returns the result or raises RpcError."""

    def __init__(self, directory, secure=False, password=PASSWORD):
        self.port = free_port()
        self.password = password
        self.credentials = write_private(directory / "http.auth", f"{USER}:{password}\n")
        self.flags = ["--rpc-http", f"127.0.0.1:{self.port}", "--rpc-http-auth", self.credentials]
        self.certificate = None
        self._ids = itertools.count(1)
        if secure:
            self.certificate, key = make_certificate(directory)
            self.flags += ["--rpc-http-cert", self.certificate, "--rpc-http-key", key]

    def connect(self):
        if not self.certificate:
            return http.client.HTTPConnection("127.0.0.1", self.port, timeout=DEADLINE)
        context = ssl.create_default_context(cafile=self.certificate)
        return http.client.HTTPSConnection("127.0.0.1", self.port, timeout=DEADLINE, context=context)

    def post(self, body, headers=None, method="POST"):
        """On a connection of its own. Returns the response, with its body in `data`."""
        connection = self.connect()
        try:
            connection.request(
                method, "/", body, basic(password=self.password) if headers is None else headers
            )
            response = connection.getresponse()
            response.data = response.read()
            return response
        finally:
            connection.close()

    def __call__(self, method, /, **params):
        __tracebackhide__ = True
        request = {"jsonrpc": "2.0", "id": next(self._ids), "method": method}
        response = self.post(json.dumps(request | ({"params": params} if params else {})))
        assert response.status == 200, response.data
        answer = json.loads(response.data)
        assert answer["id"] == request["id"]
        if "error" in answer:
            raise RpcError(method, answer["error"])
        return answer["result"]

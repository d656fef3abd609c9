"""Scraping a target's --metrics."""

import urllib.request

from support.net import free_port

_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(url):
    with _opener.open(url) as response:
        return response.read().decode()


class Metrics:
    """`flags` are for nvmf_tgt. metrics() gives the value of each series, by its name with its labels."""

    def __init__(self):
        self.address = f"127.0.0.1:{free_port()}"
        self.flags = ["--metrics", self.address]

    def text(self):
        return get(f"http://{self.address}/metrics")

    def __call__(self):
        samples = (line.rsplit(" ", 1) for line in self.text().splitlines() if not line.startswith("#"))
        return {name: float(value) for name, value in samples}

#!/usr/bin/python3
"""Between a corpus file and the folder of inputs that libFuzzer wants.

usage: corpus.py unpack CORPUS FOLDER     write each input to a file of its own
       corpus.py pack FILE...             print each file as a line of a corpus

A corpus has one input on each line. %hh is a byte, %hh*N; is N of them, and # opens a comment line.
"""

import hashlib
import re
import sys
from pathlib import Path


def encode(data):
    def escape(match):
        count = len(match[0])
        return b"%%%02x" % match[0][0] + (b"*%d;" % count if count > 1 else b"")

    return re.sub(rb"(?s)(.)\1{7,}|([^ -~])\2{2,}|[^ -~]|[%*#]| \Z", escape, data).decode()


def decode(line):
    return re.sub(
        rb"%(\w\w)(?:\*(\d+);)?", lambda match: bytes([int(match[1], 16)]) * int(match[2] or 1), line
    )


def main(action=None, *names):
    if action == "pack":
        print(*sorted(encode(Path(name).read_bytes()) for name in names), sep="\n")
    elif action == "unpack" and len(names) == 2:
        corpus, folder = map(Path, names)
        folder.mkdir(parents=True, exist_ok=True)
        for data in (decode(line) for line in corpus.read_bytes().splitlines() if line[:1] != b"#"):
            (folder / hashlib.sha1(data, usedforsecurity=False).hexdigest()).write_bytes(data)
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(*sys.argv[1:])

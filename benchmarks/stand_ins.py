"""Loopback stand-ins for DIV2K's server and for a bucket. The tests use them too."""

import contextlib
import functools
import hashlib
import http.server
import io
import json
import logging
import os
import pathlib
import re
import socket
import sys
import threading
import time
import urllib.parse
import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from drn_jax.data.download import Archive

# Runs `drn-jax` with other archives in DIV2K's place. Nothing else of the program is changed.
_WITH_ARCHIVES = """
import json, sys
from drn_jax import main
from drn_jax.data import div2k
div2k.ARCHIVES.update({split: div2k.Archive(*fields) for split, fields in json.loads(sys.argv[1]).items()})
sys.exit(main.main(sys.argv[2:]))
"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class _Server(http.server.ThreadingHTTPServer):
    """Serves on loopback, from a thread, until it is closed."""

    request_queue_size = 128

    def __init__(self, handler: Callable) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.address = f"127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, *request: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # A client may hang up when it has enough.
            super().handle_error(*request)

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    server: Div2k

    def do_GET(self) -> None:
        server, path = self.server, self.server.folder / pathlib.PurePosixPath(self.path).name
        if not path.is_file():
            return self.send_error(404)
        fault = server.faults.pop(0) if server.faults else ""
        asked = self.headers["Range"] if fault != "no ranges" else None
        first, size = int(asked.removeprefix("bytes=").rstrip("-")) if asked else 0, path.stat().st_size
        server.requests.append((path.name, first))
        if fault == "busy":
            return self.send_error(503)
        self.send_response(206 if asked else 200)
        self.send_header("Content-Length", str(size - first))
        if asked:
            self.send_header("Content-Range", f"bytes {first}-{size - 1}/{size}")
        self.end_headers()
        with path.open("rb") as file:
            self.connection.sendfile(file, first, (size - first) // 2 if fault in ("drop", "stall") else None)
        if fault == "stall":
            server.stalled.set()
            server.closing.wait()

    def log_message(self, *_: object) -> None:
        pass


class Div2k(_Server):
    """Serves zips of pictures. Each request takes the next of `faults`: drop, stall, busy or no ranges."""

    def __init__(self, folder: pathlib.Path, pngs: dict[str, Iterable[bytes]]) -> None:
        super().__init__(_Handler)
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.stalled, self.closing = folder, threading.Event(), threading.Event()
        self.faults: list[str] = []
        self.requests: list[tuple[str, int]] = []  # The file, and the first byte that was sent.
        self.archives = {}
        for split, pictures in pngs.items():
            with zipfile.ZipFile(path := folder / f"{split}.zip", "w") as archive:
                for i, png in enumerate(pictures):
                    archive.writestr(zipfile.ZipInfo(f"HR/{i:04}.png"), png)
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            self.archives[split] = Archive(f"http://{self.address}/{path.name}", path.stat().st_size, digest)

    def command(self, *words: object) -> list[str]:
        """`drn-jax WORDS`, for which this is DIV2K."""
        return [sys.executable, "-c", _WITH_ARCHIVES, json.dumps(self.archives), *map(str, words)]

    def server_close(self) -> None:
        self.closing.set()
        super().server_close()


@contextlib.contextmanager
def bucket(latency: float = 0) -> Iterator[dict[str, str]]:
    """Yields the variables that give a new process `gs://bucket` in memory, and keep it from any cloud.

    Each request takes `latency` seconds longer.
    """
    from gcp_storage_emulator import server, storage

    turn = threading.Lock()

    class Handler(server.RequestHandler):
        def handle_one_request(self) -> None:
            """The emulator takes one request at a time, but ArrayRecord reads several answers at once."""
            self.connection.recv(1, socket.MSG_PEEK)
            time.sleep(latency)
            wire, self.wfile = self.wfile, io.BytesIO()
            with turn:
                super().handle_one_request()
            answer, self.wfile = self.wfile, wire
            wire.write(answer.getbuffer())

        def do_GET(self) -> None:
            """ArrayRecord asks for a file's last bytes, a kind of range that the emulator passes over."""
            if last := re.fullmatch(r"bytes=-(\d+)", self.headers.get("Range", "")):
                name = urllib.parse.unquote(urllib.parse.urlsplit(self.path).path.partition("/o/")[2])
                start = max(0, len(store.get_file("bucket", name)) - int(last[1]))
                self.headers.replace_header("Range", f"bytes={start}-")
            super().do_GET()

        def end_headers(self) -> None:  # TensorStore needs this header, which the emulator leaves out.
            self.send_header("x-goog-generation", str(time.time_ns() // 1000))
            super().end_headers()

    logging.getLogger("gcp_storage_emulator").setLevel(logging.CRITICAL)  # It reports every 404.
    server.buckets.create_bucket("bucket", store := storage.Storage(use_memory_fs=True))
    with _Server(functools.partial(Handler, store)) as emulator:
        address = emulator.address
        yield {
            # One for each client: gcsfs, ArrayRecord and TensorStore.
            **dict.fromkeys(
                ("STORAGE_EMULATOR_HOST", "CLOUD_STORAGE_EMULATOR_ENDPOINT", "TENSORSTORE_GCS_HTTP_URL"),
                f"http://{address}",
            ),
            **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"), address),
            **dict.fromkeys(("no_proxy", "NO_PROXY"), "127.0.0.1"),
            "EPATH_USE_TF": "false",
            "FSSPEC_GCS": '{"token": "anon"}',
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
            "GCSFS_NO_TELEMETRY": "1",
            "GOOGLE_APPLICATION_CREDENTIALS": os.devnull,
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
            "NO_GCE_CHECK": "true",
            "TENSORSTORE_GCS_BACKEND": "gcs",
            "TENSORSTORE_GCS_HTTP_VERSION": "1.1",
        }

"""Serves a folder's npm packages on loopback, as a registry would. It prints its address, and ends with its input.

python3 npm_registry.py DIST
"""

import base64
import hashlib
import json
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

# The body for each path.
pages: dict[str, bytes] = {}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        body = pages.get(self.path)
        if body is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def publish(package: Path, address: str) -> None:
    with tarfile.open(package) as archive:
        file = archive.extractfile("package/package.json")
        assert file is not None
        manifest = json.load(file)
    name, version, content = manifest["name"], manifest["version"], package.read_bytes()
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(content).digest()).decode()
    manifest["dist"] = {"tarball": f"{address}/{name}/-/{package.name}", "integrity": integrity}
    pages[f"/{name}/-/{package.name}"] = content
    listing = {"name": name, "dist-tags": {"latest": version}, "versions": {version: manifest}}
    pages[f"/{name}"] = json.dumps(listing).encode()


def main() -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    address = f"http://127.0.0.1:{server.server_port}"
    for package in Path(sys.argv[1]).glob("*.tgz"):
        publish(package, address)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(address, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()

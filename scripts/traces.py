"""A collector that takes only what the official definitions can parse. Run by check-traces."""

import base64
import gzip
import json
import os
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import import_module
from typing import Any

# Imported by name, so that the linters need not have them.
json_format = import_module("google.protobuf.json_format")
service = import_module("opentelemetry.proto.collector.trace.v1.trace_service_pb2")

TRACE, PARENT = "5ca1ab1e" * 4, "00000000000000c1"
spans: list[Any] = []
encodings: list[str | None] = []


def ids_as_base64(fields: dict[str, Any]) -> dict[str, Any]:
    """OTLP writes ids in hexadecimal, where protobuf's own JSON has base 64."""
    ids = fields.keys() & {"traceId", "spanId", "parentSpanId"}
    return fields | {key: base64.b64encode(bytes.fromhex(fields[key])).decode() for key in ids}


def parse(body: bytes) -> Any:
    """Raises on a field that is unknown or of the wrong type."""
    return json_format.ParseDict(json.loads(body, object_hook=ids_as_base64), service.ExportTraceServiceRequest())


class Collector(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        assert (self.path, self.headers["content-type"]) == ("/v1/traces", "application/json")
        body = self.rfile.read(int(self.headers["content-length"]))
        encodings.append(self.headers["content-encoding"])
        request = parse(gzip.decompress(body) if encodings[-1] == "gzip" else body)
        spans.extend(span for it in request.resource_spans for scope in it.scope_spans for span in scope.spans)
        self.send_response_only(200)
        answer = json_format.MessageToJson(service.ExportTraceServiceResponse()).encode()
        self.send_header("content-length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)


def attributes(span: Any) -> dict[str, object]:
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in span.attributes}


def tenure(*words: str, **variables: str) -> int:
    environment = {"PATH": os.defpath, "HOME": os.getcwd(), "TENURE_HOME": os.getcwd(), **variables}
    return subprocess.run([sys.argv[1], *words], env=environment, timeout=60, check=False).returncode


def check_spans() -> None:
    # Bound and not listening, so the port is ours and a connection is refused.
    server = HTTPServer(("127.0.0.1", 0), Collector, bind_and_activate=False)
    server.server_bind()
    export = ["export", "--endpoint", f"http://127.0.0.1:{server.server_port}"]
    began = time.time_ns() - 1_000_000
    flaky = ["--name", "flaky", "--attempts", "3", "--backoff", "0", "--label", 'é="\x1b', "--", "sh", "-c", "exit 7"]
    assert tenure("run", "--quiet", *flaky, TRACEPARENT=f"00-{TRACE}-{PARENT}-01") == 7
    assert tenure("run", "--quiet", "--timeout", "50ms", "--", "sleep", "30") == 124
    assert tenure("run", "--", "true") == 0
    assert tenure(*export) == 1
    server.server_activate()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    assert tenure(*export) == 0
    assert tenure(*export) == 0

    assert [span.name for span in spans] == ["flaky", "attempt", "attempt", "attempt", "sleep", "true"]
    failed, *attempts, late, passed = spans
    for span in spans:
        assert (len(span.trace_id), len(span.span_id)) == (16, 8)
        assert began <= span.start_time_unix_nano <= span.end_time_unix_nano <= time.time_ns()
    assert len({span.span_id for span in spans}) == 6 and len({span.trace_id for span in spans}) == 3
    assert (failed.trace_id.hex(), failed.parent_span_id.hex()) == (TRACE, PARENT)
    assert all(span.parent_span_id == failed.span_id for span in attempts)
    expected = {"tenure.outcome": "failed", "tenure.attempts": 3, "process.exit.code": 7, "tenure.label.é": '"\x1b'}
    assert expected.items() <= attributes(failed).items()
    assert attributes(late)["tenure.outcome"] == "timed_out"
    assert failed.status.code == late.status.code == failed.status.STATUS_CODE_ERROR
    assert passed.status.code == passed.status.STATUS_CODE_OK


def make_certificate(name: str, *options: str) -> None:
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}", "-days", "1"]
    subprocess.run(
        ["openssl", *request, "-keyout", f"{name}.key", "-out", f"{name}.pem", *options],
        check=True,
        capture_output=True,
    )


def check_tls() -> None:
    make_certificate("authority")
    make_certificate("stranger")
    signed = ["-CA", "authority.pem", "-CAkey", "authority.key", "-addext", "basicConstraints=CA:FALSE"]
    make_certificate("server", *signed, "-addext", "subjectAltName=DNS:localhost")
    make_certificate("client", *signed)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="authority.pem")
    context.load_cert_chain("server.pem", "server.key")
    context.verify_mode = ssl.CERT_REQUIRED
    server = HTTPServer(("127.0.0.1", 0), Collector)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def export(host: str = "localhost", **changes: str) -> int:
        settings = {"CERTIFICATE": "authority.pem", "CLIENT_CERTIFICATE": "client.pem", "CLIENT_KEY": "client.key"}
        settings |= {"ENDPOINT": f"https://{host}:{server.server_port}", **changes}
        return tenure("export", **{f"OTEL_EXPORTER_OTLP_{name}": value for name, value in settings.items()})

    spans.clear()
    assert tenure("run", "--name", "secret", "--", "true") == 0
    assert export(CERTIFICATE="") == export(TRACES_CERTIFICATE="stranger.pem") == export("127.0.0.1") == 1
    assert export(CLIENT_CERTIFICATE="", CLIENT_KEY="") == 1
    assert export(CLIENT_KEY="stranger.key") == export(CLIENT_KEY="") == export(CERTIFICATE="client.key") == 125
    assert not spans
    assert export(COMPRESSION="gzip") == 0
    assert ([span.name for span in spans], encodings[-1]) == (["secret"], "gzip")


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    check_spans()
    check_tls()
    print("traces: ok")

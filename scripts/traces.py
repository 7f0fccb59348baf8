"""A collector that takes only what the official definitions can parse. Run by check-traces."""

import base64
import json
import os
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
        request = parse(self.rfile.read(int(self.headers["content-length"])))
        spans.extend(span for it in request.resource_spans for scope in it.scope_spans for span in scope.spans)
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(json_format.MessageToJson(service.ExportTraceServiceResponse()).encode())


def attributes(span: Any) -> dict[str, object]:
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in span.attributes}


def check(home: str) -> None:
    def tenure(*words: str, **variables: str) -> int:
        environment = {"PATH": os.defpath, "HOME": home, "TENURE_HOME": home, **variables}
        return subprocess.run([sys.argv[1], *words], env=environment, cwd=home, timeout=60, check=False).returncode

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
    print("traces: ok")


with tempfile.TemporaryDirectory() as folder:
    check(folder)

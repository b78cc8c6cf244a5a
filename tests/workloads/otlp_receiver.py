"""Takes OTLP profiles over TLS, decodes them with the reference messages, and prints JSON lines.

Files in its folder change what it does. While `status` exists, it answers with the status in there
and takes nothing. `last` is the number of requests after which it is unavailable. A body of more
bytes than `limit` says is refused unread. With `leaves`, it prints no callers.
"""

import gzip
import importlib
import json
import ssl
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any, Iterator

SERVICE = importlib.import_module(
    "opentelemetry.proto.collector.profiles.v1development.profiles_service_pb2"
)


def setting(name: str) -> int | None:
    try:
        return int(Path(name).read_text())
    except FileNotFoundError:
        return None


def samples_of(request: Any) -> Iterator[dict[str, object]]:
    tables = request.dictionary
    text = tables.string_table
    depth = 1 if Path("leaves").exists() else None
    size = request.ByteSize()
    assert text[0] == ""
    for name in ["mapping", "location", "function", "link", "attribute", "stack"]:
        assert getattr(tables, f"{name}_table")[0].ByteSize() == 0

    def attributes(item: Any) -> dict[str, str]:
        found = [tables.attribute_table[index] for index in item.attribute_indices]
        return {text[pair.key_strindex]: pair.value.string_value for pair in found}

    def frame(location: Any) -> dict[str, object]:
        function = tables.function_table[location.lines[0].function_index]
        return {
            "name": text[function.name_strindex],
            "line": f"{text[function.filename_strindex]}:{location.lines[0].line}",
            **attributes(location),
            **attributes(tables.mapping_table[location.mapping_index]),
        }

    for resource in request.resource_profiles:
        for profile in resource.scope_profiles[0].profiles:
            for sample in profile.samples:
                stack = tables.stack_table[sample.stack_index].location_indices[:depth]
                yield {
                    **{pair.key: pair.value.string_value for pair in resource.resource.attributes},
                    **attributes(sample),
                    "type": text[profile.sample_type.type_strindex],
                    "period": profile.period,
                    "time": profile.time_unix_nano,
                    "duration": profile.duration_nano,
                    "request_bytes": size,
                    "value": sum(sample.values),
                    "frames": [frame(tables.location_table[index]) for index in stack],
                }


class Receiver(BaseHTTPRequestHandler):
    taken = 0

    def do_POST(self) -> None:
        length, limit = int(self.headers["Content-Length"]), setting("limit")
        if limit is not None and length > limit:
            self.answer(413)
            return
        body = gzip.decompress(self.rfile.read(length))
        assert self.path == "/v1development/profiles"
        assert self.headers["Content-Type"] == "application/x-protobuf"
        usual = 200 if self.headers["Authorization"] == "Bearer secret" else 401
        status = 503 if Receiver.taken == setting("last") else setting("status") or usual
        request = SERVICE.ExportProfilesServiceRequest.FromString(body)
        if status == 400 and not request.resource_profiles:
            status = 200
        elif status == 200:
            Receiver.taken += 1
            for sample in samples_of(request):
                print(json.dumps(sample), flush=True)
        self.answer(status)

    def answer(self, status: int) -> None:
        self.send_response(status)
        self.send_header("Retry-After", "1")
        self.send_header("Content-Length", "0")
        self.end_headers()


def main() -> None:
    server = HTTPServer(("127.0.0.1", 0), Receiver)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("server.pem", "server.key")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    Path("draft").write_text(str(server.server_port))
    Path("draft").rename("port")
    server.serve_forever()


main()

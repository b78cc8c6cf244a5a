"""Takes OTLP profiles over TLS, decodes them with the reference messages, and prints JSON lines.

While the file `status` exists, it answers with the status in there and takes nothing.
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


def samples_of(request: Any) -> Iterator[dict[str, object]]:
    tables = request.dictionary
    text = tables.string_table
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
                stack = tables.stack_table[sample.stack_index].location_indices
                yield {
                    **{pair.key: pair.value.string_value for pair in resource.resource.attributes},
                    **attributes(sample),
                    "type": text[profile.sample_type.type_strindex],
                    "period": profile.period,
                    "time": profile.time_unix_nano,
                    "value": sum(sample.values),
                    "frames": [frame(tables.location_table[index]) for index in stack],
                }


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = gzip.decompress(self.rfile.read(int(self.headers["Content-Length"])))
        assert self.path == "/v1development/profiles"
        assert self.headers["Content-Type"] == "application/x-protobuf"
        try:
            status = int(Path("status").read_text())
        except FileNotFoundError:
            status = 200 if self.headers["Authorization"] == "Bearer secret" else 401
        if status == 200:
            for sample in samples_of(SERVICE.ExportProfilesServiceRequest.FromString(body)):
                print(json.dumps(sample), flush=True)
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

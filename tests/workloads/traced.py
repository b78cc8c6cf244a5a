"""Serves requests under ddtrace's spans, and prints the trace id of each kind."""

import importlib
import os
import time

tracer = importlib.import_module("ddtrace.trace").tracer


def burn() -> None:
    end = time.process_time() + 0.3
    while time.process_time() < end:
        sum(range(1000))


def quick() -> None:
    burn()


def slow() -> None:
    burn()
    time.sleep(0.2)


def untraced() -> None:
    burn()


untraced()
for request in (quick, slow):
    with tracer.trace("request") as span:
        print(f"{span.trace_id:032x} {span.span_id:016x}", flush=True)
        request()
untraced()
# Nothing is ever sent to a collector.
os._exit(0)

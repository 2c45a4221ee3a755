"""Exports one small trace with the official SDK, over the transport that is named."""

import importlib
import sys

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

transport = sys.argv[1]
module = importlib.import_module(f"opentelemetry.exporter.otlp.proto.{transport}.trace_exporter")
provider = TracerProvider(resource=Resource({"service.name": transport}))
provider.add_span_processor(BatchSpanProcessor(module.OTLPSpanExporter()))
tracer = provider.get_tracer("test")
with tracer.start_as_current_span("request"):
    usage = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 12}
    tracer.start_span("chat", attributes=usage).end()
provider.shutdown()

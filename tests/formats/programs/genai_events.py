"""Sends a model call, its messages as log records, and a plain record: TRANSPORT ADDRESS."""

import os
import sys
from importlib import import_module

from opentelemetry._logs import LogRecord, SeverityNumber
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import SimpleLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

transport, address = sys.argv[1:]
os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = address
exporters = f"opentelemetry.exporter.otlp.proto.{transport}"

spans, logs = TracerProvider(), LoggerProvider()
span_exporter = import_module(f"{exporters}.trace_exporter").OTLPSpanExporter()
spans.add_span_processor(SimpleSpanProcessor(span_exporter))
log_exporter = import_module(f"{exporters}._log_exporter").OTLPLogExporter()
logs.add_log_record_processor(SimpleLogRecordProcessor(log_exporter))

logger = logs.get_logger("test")
with spans.get_tracer("test").start_as_current_span("chat") as call:
    call.set_attribute("gen_ai.operation.name", "chat")
    logger.emit(LogRecord(event_name="gen_ai.user.message", body={"content": "Is it safe?"}))
    logger.emit(LogRecord(event_name="gen_ai.choice", body={"message": {"content": "It is."}}))
logger.emit(
    LogRecord(
        severity_text="WARN",
        severity_number=SeverityNumber.WARN,
        body={"free": 0.5, "disks": [1, 2], "raw": b"\xff", "full": False},
        attributes={"host": "east", "tries": 3},
    )
)

//! Decodes trace formats into OTLP.

//! Keeps spans durably, in a write-ahead log and Parquet.

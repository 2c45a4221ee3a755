//! Reads spans and trees, and answers SQL.

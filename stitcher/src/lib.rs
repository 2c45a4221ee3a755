//! Joins spans into turns, handoffs and trees.

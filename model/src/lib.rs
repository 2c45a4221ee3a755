//! The span, and what its attributes mean in each dialect.

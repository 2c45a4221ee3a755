//! Seeded bot teams with known links.

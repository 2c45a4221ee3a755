//! The web pages and their saved queries.

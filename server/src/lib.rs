//! The running process, its operator API and that API's client.

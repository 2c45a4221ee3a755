//! Sends whole trees to other tracing tools.

//! Network policies, and the egress gateway that enforces them.

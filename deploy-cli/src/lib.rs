//! Stands up a sandboxed team of Hermes bots.

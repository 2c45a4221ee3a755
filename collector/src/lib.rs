//! Receives, masks and stores spans.

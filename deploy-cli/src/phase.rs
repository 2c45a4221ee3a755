/// The state of a bot's sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub enum Phase {
    Ready,
    Restarting,
    Stopped,
    /// Paused, or half removed.
    Stuck,
    Missing,
}

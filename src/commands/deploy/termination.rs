//! The signals that ask a command to end for good: SIGTERM, and the SIGHUP of a closed terminal.

use std::io;
use std::process::Command;

use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Termination {
    terminate: Signal,
    /// `None` under `nohup`, whose user wants the command to outlast the terminal.
    hangup: Option<Signal>,
    pub has_arrived: bool,
}

impl Termination {
    /// From now on these signals no longer end the process by themselves.
    pub fn listen() -> io::Result<Self> {
        let hangup = (!ignores_hangups()).then(|| signal(SignalKind::hangup())).transpose()?;
        Ok(Self { terminate: signal(SignalKind::terminate())?, hangup, has_arrived: false })
    }

    pub async fn arrival(&mut self) {
        let hangup = async { self.hangup.as_mut()?.recv().await };
        tokio::select! {
            _ = self.terminate.recv() => {}
            Some(()) = hangup => {}
        }
        self.has_arrived = true;
    }
}

/// Only unsafe code can ask the system. But a child ignores what we do, and so survives the signal.
fn ignores_hangups() -> bool {
    Command::new("sh").args(["-c", "kill -HUP $$"]).output().is_ok_and(|it| it.status.success())
}

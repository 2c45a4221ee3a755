//! `swarm collect`

use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use swarm_server::{Listen, STOP_TIMEOUT, Server, Settings};

use crate::settings::Spans;
use crate::terminal::{self, Interrupt};

/// Runs the collector
///
/// On any address but loopback, senders need a token from `swarm token issue`.
#[derive(clap::Args)]
pub struct Collect {
    #[command(flatten)]
    spans: Spans,
    #[command(flatten)]
    listen: Listen,
    /// How long a stop may spend on flushing and publishing; the next start does the rest [default: 1.5s]
    #[arg(long, env = "SWARM_STOP_TIMEOUT", value_name = "TIME", value_parser = humantime::parse_duration)]
    stop_timeout: Option<Duration>,
    #[command(flatten)]
    settings: Settings,
}

impl Collect {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let mut interrupt = pin!(Interrupt::listen()?.arrival());
        let location = self.spans.to_write()?;
        if self.spans.store.is_none() {
            self.listen.destinations()?.iter().for_each(terminal::note);
        }
        let server = tokio::select! {
            server = Server::start(&location, self.listen, &self.settings) => server?,
            () = &mut interrupt => return Ok(ExitCode::SUCCESS),
        };
        let addresses = server.addresses.clone();
        let listeners = [
            ("http", addresses.http),
            ("grpc", addresses.grpc),
            ("unverified-http", addresses.unverified_http),
            ("ui", addresses.ui),
        ];
        for (name, url) in listeners.into_iter().filter_map(|(name, url)| Some((name, url?))) {
            terminal::note(format_args!("{name}: {}", url.origin().ascii_serialization()));
        }
        self.settings.deletions().for_each(terminal::note);
        if let Some(shared) = &self.spans.store {
            terminal::note(format_args!("publishing to {shared}"));
        }
        terminal::note(format_args!("collecting into {location}"));
        server.run_until(interrupt).await;
        server.stop_within(self.stop_timeout.unwrap_or(STOP_TIMEOUT)).await?;
        Ok(ExitCode::SUCCESS)
    }
}

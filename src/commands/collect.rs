//! `swarm collect`

use std::process::ExitCode;

use swarm_server::{Listen, Server, Settings};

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
    #[command(flatten)]
    settings: Settings,
}

impl Collect {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let (interrupt, place) = (Interrupt::listen()?, self.spans.to_write()?);
        let server = Server::start(&place, self.listen, &self.settings).await?;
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
        terminal::note(format_args!("collecting into {place}"));
        interrupt.arrival().await;
        server.stop().await?;
        Ok(ExitCode::SUCCESS)
    }
}

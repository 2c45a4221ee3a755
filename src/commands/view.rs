//! `swarm view`

use std::process::ExitCode;

use anyhow::ensure;
use swarm_server::{Listen, Server, Settings};

use crate::settings::Spans;
use crate::terminal::{self, Interrupt};

/// Follows a shared store: serves its dashboard, exports its trees and posts its findings
///
/// Run one for each shared store. It does for all the collectors what a lone one does for itself.
#[derive(clap::Args)]
#[command(mut_args = |flag| match flag.get_id().as_str() {
    "http" | "grpc" | "unverified_http" => flag.hide(true),
    _ => flag,
})]
pub struct View {
    #[command(flatten)]
    spans: Spans,
    #[command(flatten)]
    listen: Listen,
}

impl View {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        ensure!(
            self.spans.store.is_some(),
            "nothing to view\nhint: name a shared store with --store"
        );
        let (interrupt, place) = (Interrupt::listen()?, self.spans.to_read()?);
        let server = Server::start(&place, self.listen, &Settings::from_env()?).await?;
        if let Some(url) = &server.addresses.ui {
            terminal::note(format_args!("ui: {}", url.origin().ascii_serialization()));
        }
        terminal::note(format_args!("viewing {place}"));
        interrupt.arrival().await;
        server.stop().await?;
        Ok(ExitCode::SUCCESS)
    }
}

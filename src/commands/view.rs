//! `swarm view`

use std::pin::pin;
use std::process::ExitCode;

use anyhow::ensure;
use swarm_model::error::Problem;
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
            Problem::input("nothing to view").hint("name a shared store with --store")
        );
        let mut interrupt = pin!(Interrupt::listen()?.arrival());
        let (location, settings) = (self.spans.to_read()?, Settings::from_env()?);
        self.listen.destinations()?.iter().for_each(terminal::note);
        let server = tokio::select! {
            server = Server::start(&location, self.listen, &settings) => server?,
            () = &mut interrupt => return Ok(ExitCode::SUCCESS),
        };
        if let Some(url) = &server.addresses.ui {
            terminal::note(format_args!("ui: {}", url.origin().ascii_serialization()));
        }
        terminal::note(format_args!("viewing {location}"));
        interrupt.await;
        server.stop().await?;
        Ok(ExitCode::SUCCESS)
    }
}

//! `swarm demo`

use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::Context;
use prost::Message;
use swarm_server::settings::Address;
use swarm_server::{Client, Listen, Server, Settings, TreeFilter};

use super::{deploy, traces};
use crate::terminal::{self, Interrupt};

/// Shows what swarm does, with nothing to configure, in a throwaway store
#[derive(clap::Args)]
pub struct Demo {
    /// Run real Hermes bots in Docker, on a scripted model, in place of the simulated team
    #[arg(long)]
    bots: bool,
    /// Clean up and exit, in place of serving the dashboard
    #[arg(long)]
    once: bool,
}

impl Demo {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        if self.bots {
            return deploy::demo(self.once).await;
        }
        let (interrupt, store) = (Interrupt::listen()?, tempfile::tempdir()?);
        let listen =
            Listen { http: Address::ANY_LOCAL_PORT, ui: Address::ANY_LOCAL_PORT, ..Listen::off() };
        let server = Server::start(&store.path().into(), listen, &Settings::from_env()?).await?;
        let endpoint =
            server.addresses.http.as_ref().context("no ingest address")?.join("v1/traces")?;

        terminal::note(format_args!(
            "A simulated team of three bots sends its spans to a collector at {endpoint}\n"
        ));
        let http = reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false).build()?;
        for export in swarm_simulator::demo(SystemTime::now()) {
            let request =
                http.post(endpoint.clone()).header("content-type", "application/x-protobuf");
            request.body(export.request.encode_to_vec()).send().await?.error_for_status()?;
        }
        let client = Client::connect(&store.path().into()).await?;
        for summary in client.trees(&TreeFilter::default()).await?.trees.iter().rev() {
            traces::draw(&client.tree(&summary.tree_id.to_string(), false).await?, false)?;
        }

        if let Some(url) = swarm_server::dashboard_url(store.path())?.filter(|_| !self.once) {
            terminal::note(format_args!("Dashboard: {url}"));
            terminal::note(format_args!("SQL:       swarm sql --data {}", store.path().display()));
            terminal::note("Press Ctrl-C to stop, and to delete the store.");
            interrupt.arrival().await;
        }
        server.stop().await?;
        Ok(ExitCode::SUCCESS)
    }
}

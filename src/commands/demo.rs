//! `swarm demo`

use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use prost::Message;
use swarm_server::settings::Address;
use swarm_server::{Client, Listen, Server, Settings};
use swarm_simulator::Highlight;

use super::{deploy, traces};
use crate::terminal::{self, Interrupt};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);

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
        let address = server.addresses.http.as_ref().context("no ingest address")?;

        terminal::note(format_args!(
            "Six simulated bots send a week of customer support to a collector at {address}\n"
        ));
        let week = swarm_simulator::Demo::until(SystemTime::now());
        let http = reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false).build()?;
        let post = async |path, content_type: &str, body: Vec<u8>| {
            let request = http.post(address.join(path)?).header("content-type", content_type);
            anyhow::Ok(request.body(body).send().await?.error_for_status()?)
        };
        post("v1/traces", "application/x-protobuf", week.spans.encode_to_vec()).await?;
        let client = Client::connect(&store.path().into()).await?;
        for Highlight { caption, tree_id } in &week.highlights {
            terminal::print(format_args!("{caption}:"))?;
            let trees = client.outlines(&[tree_id.parse()?]).await?;
            trees.iter().try_for_each(|tree| traces::draw(tree, false))?;
        }

        if let Some(url) = swarm_server::dashboard_url(store.path())?.filter(|_| !self.once) {
            terminal::note(format_args!("Dashboard: {url}"));
            terminal::note(format_args!(
                "In another terminal:\n  export SWARM_DATA={}\n  swarm problems\n  swarm compare --bot support",
                store.path().display()
            ));
            terminal::note("Press Ctrl-C to stop, and to delete the store.");
            let keep_beating = async {
                loop {
                    for heartbeat in week.heartbeats(SystemTime::now()) {
                        post("v1/heartbeat", "application/json", heartbeat.to_string().into())
                            .await?;
                    }
                    tokio::time::sleep(HEARTBEAT_INTERVAL).await;
                }
            };
            tokio::select! {
                () = interrupt.arrival() => {}
                failure = keep_beating => return failure,
            }
        }
        server.stop().await?;
        Ok(ExitCode::SUCCESS)
    }
}

//! `swarm cluster`

use std::net::SocketAddr;
use std::process::ExitCode;

use reqwest::Url;
use swarm_bucket::{Address, Bucket};
use swarm_query::sql::cluster::{Executor, schedule};
use tokio::net::TcpListener;

use crate::settings::scheduler;
use crate::terminal::{self, Interrupt};

/// Runs a part of the cluster that `swarm sql --cluster` uses
///
/// Neither part asks who is calling, so keep their ports on a private network.
#[derive(clap::Subcommand)]
pub enum Cluster {
    /// Shares out the work of queries. A cluster has one
    Scheduler {
        #[arg(
            long,
            env = "SWARM_SCHEDULER",
            value_name = "ADDR",
            default_value = "127.0.0.1:50050"
        )]
        listen: SocketAddr,
    },
    /// Reads segments from the shared store, and works on them
    Executor {
        /// The scheduler
        #[arg(long, env = "SWARM_CLUSTER", value_name = "URL", value_parser = scheduler)]
        cluster: Url,
        /// The shared store
        #[arg(long, env = "SWARM_STORE", value_name = "URL")]
        store: Address,
        #[arg(
            long,
            env = "SWARM_EXECUTOR",
            value_name = "ADDR",
            default_value = "127.0.0.1:50051"
        )]
        listen: SocketAddr,
        /// The name or address at which the others reach it [default: the one that it calls from]
        #[arg(long, env = "SWARM_EXECUTOR_HOST", value_name = "HOST")]
        host: Option<String>,
    },
}

impl Cluster {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Scheduler { listen } => {
                let (interrupt, listener) =
                    (Interrupt::listen()?, TcpListener::bind(listen).await?);
                terminal::note(format_args!("scheduling at http://{}", listener.local_addr()?));
                tokio::select! {
                    outcome = schedule(listener) => outcome?,
                    () = interrupt.arrival() => {}
                }
            }
            Self::Executor { cluster, store, listen, host } => {
                let bucket = Bucket::open(&store)?;
                terminal::note(format_args!(
                    "executing for {}",
                    cluster.origin().ascii_serialization()
                ));
                Executor { scheduler: cluster, bucket, listen, host }.run().await?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

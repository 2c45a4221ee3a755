//! `swarm cluster`

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use reqwest::Url;
use swarm_bucket::{Address, Bucket};
use swarm_query::sql::cluster::{Executor, schedule};
use tokio::net::{TcpListener, TcpStream};

use crate::settings::scheduler;
use crate::terminal::{self, Interrupt};

/// Runs a part of the cluster that `swarm sql --cluster` uses
///
/// Neither part asks who is calling, so keep their ports on a private network.
#[derive(clap::Subcommand)]
pub enum Cluster {
    /// Shares out the work of queries. A cluster has one
    Scheduler {
        /// The scheduler's address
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
        /// The executor's address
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
        let (Self::Scheduler { listen } | Self::Executor { listen, .. }) = self;
        let listener = TcpListener::bind(listen).await;
        let listener = listener.with_context(|| format!("cannot listen on {listen}"))?;
        let listen = listener.local_addr()?;
        let Self::Executor { cluster, store, host, .. } = self else {
            let interrupt = Interrupt::listen()?;
            terminal::note(format_args!("scheduling at http://{listen}"));
            return tokio::select! {
                outcome = schedule(listener) => Ok(outcome.map(|()| ExitCode::FAILURE)?),
                () = interrupt.arrival() => Ok(ExitCode::SUCCESS),
            };
        };
        // An executor that cannot read the bucket would fail every query that it took part in.
        let bucket = Bucket::open(&store)?;
        bucket.masking_key().await?;
        let origin = cluster.origin().ascii_serialization();
        for attempt in 0_u64.. {
            match TcpStream::connect(cluster.authority()).await {
                Ok(_) => break,
                Err(cause) if attempt == 0 => {
                    terminal::note(format_args!("waiting for {origin}: {cause}"))
                }
                Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        }
        terminal::note(format_args!("executing for {origin}"));
        // Ballista binds the port itself, and would not say if that failed.
        drop(listener);
        Executor { scheduler: cluster, bucket, listen, host }.run().await?;
        Ok(ExitCode::SUCCESS)
    }
}

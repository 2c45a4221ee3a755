//! Puts our collector in the place of the bash tool's, and back. Its bots are not touched.

use std::net::{IpAddr, Ipv4Addr};

use crate::docker::Docker;
use crate::error::Result;
use crate::state::State;
use crate::{Reporter, Setup};

/// The bash tool's settings that say where its collector listens.
#[derive(clap::Args)]
pub struct Bridge {
    /// The host's address on the sandboxes' network
    #[arg(long, env, default_value = "172.18.0.1", value_parser = private_address)]
    pub(crate) bridge_ip: Ipv4Addr,
    /// The port on loopback at which the bash tool reads the collector's counters
    #[arg(long, env, default_value_t = 8889, value_parser = clap::value_parser!(u16).range(1..))]
    pub(crate) otlp_metrics_port: u16,
}

fn private_address(text: &str) -> Result<Ipv4Addr, &'static str> {
    match text.parse() {
        Ok(IpAddr::V4(address)) if address.is_private() || address.is_loopback() => Ok(address),
        _ => Err("spans are taken there with no token, so write the bridge's private address"),
    }
}

/// If ours does not start, the old collector is put back.
pub async fn adopt(setup: &Setup, bridge: &Bridge, report: &Reporter) -> Result<()> {
    let (state, _lock) = State::lock_bash_tools(setup.state.clone())?;
    Docker::connect(setup, &state, report).await?.adopt_collector(bridge).await
}

/// The store keeps what was collected meanwhile.
pub async fn undo_adoption(setup: &Setup, report: &Reporter) -> Result<()> {
    let (state, _lock) = State::lock_bash_tools(setup.state.clone())?;
    Docker::connect(setup, &state, report).await?.return_collector().await
}

//! Puts our collector in the place of the bash tool's, and back. Its bots are not touched.

use crate::docker::Docker;
use crate::error::Result;
use crate::progress::Reporter;
use crate::settings::Setup;
use crate::state::State;

/// If ours does not start, the old collector is put back.
pub async fn adopt(setup: &Setup, metrics_port: u16, report: &Reporter) -> Result<()> {
    let (state, _lock) = State::lock_bash_tools(setup.state.clone())?;
    Docker::connect(setup, &state, report).await?.adopt_collector(metrics_port).await?;
    state.set_adopted(true)
}

/// The store keeps what was collected meanwhile.
pub async fn undo_adoption(setup: &Setup, report: &Reporter) -> Result<()> {
    let (state, _lock) = State::lock_bash_tools(setup.state.clone())?;
    Docker::connect(setup, &state, report).await?.return_collector().await?;
    state.set_adopted(false)
}

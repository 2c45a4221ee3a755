use super::options::{Options, show};
use crate::terminal;

#[derive(clap::Args)]
pub struct Adopt {
    /// Put the bash tool's collector back
    #[arg(long)]
    undo: bool,
    /// The port on loopback at which the bash tool reads the collector's counters
    #[arg(long, env, default_value_t = 8889, value_parser = clap::value_parser!(u16).range(1..))]
    otlp_metrics_port: u16,
    #[command(flatten)]
    options: Options,
}

impl Adopt {
    pub async fn run(self) -> anyhow::Result<()> {
        let setup = self.options.setup()?;
        let outcome = if self.undo {
            swarm_deploy::undo_adoption(&setup, &show).await?;
            "the bash tool's collector is back; traces are kept in"
        } else {
            swarm_deploy::adopt(&setup, self.otlp_metrics_port, &show).await?;
            "`swarm traces` shows the bots' work from now on; it is kept in"
        };
        Ok(terminal::print(format_args!("{outcome} {}", setup.store.display()))?)
    }
}

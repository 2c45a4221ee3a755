#[derive(clap::Args)]
pub struct Gateway {}
impl Gateway {
    pub async fn run(self) -> anyhow::Result<std::process::ExitCode> { anyhow::bail!("not built") }
}

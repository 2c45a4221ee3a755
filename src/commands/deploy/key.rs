use std::io::{self, IsTerminal};
use std::path::PathBuf;

use swarm_deploy::{Key, Progress};

use super::options::{Options, show};
use crate::{settings, terminal};

#[derive(clap::Args)]
pub struct SaveKey {
    /// Which key. It is asked for, or read from standard input
    #[arg(default_value = "inference")]
    which: Which,
    /// Where the NGC key goes
    #[arg(long, env, default_value = "~/.secrets/ngc.key", value_parser = settings::path)]
    ngc_key_file: PathBuf,
    #[command(flatten)]
    options: Options,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Which {
    Inference,
    #[value(alias = "vss")]
    Ngc,
}

impl SaveKey {
    pub async fn run(self) -> anyhow::Result<()> {
        let key = Key::new(&match io::stdin().is_terminal() {
            true => rpassword::prompt_password("key (not shown): ")?,
            false => io::read_to_string(io::stdin())?,
        })?;
        let mut file = self.ngc_key_file;
        if self.which == Which::Inference {
            file = self.options.inference_key_file;
            // First, so that a wrong key does not replace a good one.
            if let Err(doubt) = key.try_on(&self.options.settings.inference_base_url).await? {
                show(Progress::Warning(&doubt));
            }
        }
        key.save(&std::path::absolute(&file)?)?;
        let next = if self.which == Which::Inference { "; next: swarm up" } else { "" };
        Ok(terminal::print(format_args!("saved {}{next}", file.display()))?)
    }
}

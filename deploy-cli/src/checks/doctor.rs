//! What `up` needs, checked all at once.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use bytesize::ByteSize;
use futures::future::join_all;
use swarm_server::Destination;

use super::check::{Check, Outcome, expect, problem};
use super::destinations;
use crate::error::{Error, Result};
use crate::fleet::Fleet;
use crate::inference::{Endpoint, Trial};

const ADVISED_FREE_SPACE: ByteSize = ByteSize::gb(5);

impl Fleet {
    /// `destinations` are the exports and the webhook that the collector would send to.
    pub async fn doctor(&self, destinations: &[Destination]) -> Result<Vec<Check>> {
        let team = self.wanted();
        let mut checks = vec![Check::that("the bots' names, souls and policies are valid", &team)];
        let team = team.unwrap_or_default();
        checks.push(Check::that("any budgets can be kept", &self.check_budgets(&team)));
        checks.push(Check::that("any proxy can be used", &self.check_proxies()));
        let runtime = self.runtime().await;
        let mut runs_swarm = None;
        match &runtime {
            Ok(runtime) => {
                let binary = runtime.docker().check_binary().await;
                runs_swarm = matches!(binary, Ok(true)).then(|| runtime.docker());
                checks.extend([
                    Check::fact(format!("{} answers", runtime.describe())),
                    Check::that("the sandboxes can be made", &runtime.check(&team).await),
                    self.judge_binary(&binary),
                ]);
            }
            Err(_) => checks.push(Check::that("the runtime answers", &runtime)),
        }
        let endpoints = self.endpoints(&team);
        checks.push(Check::that("each endpoint has its key", &endpoints));
        for endpoint in endpoints.unwrap_or_default() {
            checks.extend(check_endpoint(endpoint).await?);
        }
        let reached = destinations.iter().map(|it| destinations::check(it, runs_swarm));
        checks.extend(join_all(reached).await);
        checks
            .push(Check::that("there is room for traces", &has_room(&self.setup.store)).advisory());
        Ok(checks)
    }

    fn judge_binary(&self, is_checked: &Result<bool>) -> Check {
        let (claim, base) = ("swarm runs in its image", &self.setup.settings.images.base_image);
        if !matches!(is_checked, Ok(false)) {
            return Check::that(claim, is_checked);
        }
        let unchecked = problem(format!("it was not checked, since Docker does not have {base}"));
        let hint = format!("`swarm up` checks it; to check it now, run `docker pull {base}`");
        Check::failure(claim, unchecked.hint(hint)).advisory()
    }
}

async fn check_endpoint(endpoint: &Endpoint) -> Result<[Check; 3]> {
    let (Endpoint { url, model, key_file, .. }, key) = (endpoint, endpoint.key()?);
    let trial = Trial::new(endpoint, &key)?;
    let private =
        Check::that(format!("only you can read {}", key_file.display()), &is_private(key_file));
    // The call comes first, since it has Ollama load the model and so state its context.
    let called = Check::that(format!("{model} calls a tool at {url}"), &trial.call_tool().await);
    let context = trial.check_context().await;
    let roomy = Check::that(format!("{model} has context enough"), &context);
    let is_doubt = context.as_ref().is_err_and(Error::is_only_a_doubt);
    Ok([private, called, if is_doubt { roomy.advisory() } else { roomy }])
}

fn is_private(file: &Path) -> Outcome {
    let mode = file.metadata().map_err(problem)?.permissions().mode();
    expect(mode & 0o077 == 0, "others can")
        .map_err(|problem| problem.hint(format!("run `chmod 600 {}`", file.display())))
}

fn has_room(store: &Path) -> Outcome {
    // The store may not exist yet.
    let disk = store.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok());
    let free = ByteSize(disk.map_or(0, |disk| disk.f_bavail * disk.f_frsize));
    expect(free >= ADVISED_FREE_SPACE, format!("only {free} is free"))
}

//! What `up` needs, checked all at once.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use bytesize::ByteSize;
use futures::future::join_all;
use swarm_server::Destination;

use super::check::{Check, Outcome, expect, problem};
use super::collector;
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
        match self.runtime().await {
            Ok(runtime) => checks.extend([
                Check::fact(format!("{} answers", runtime.describe())),
                Check::that("the sandboxes can be made", &runtime.check(&team).await),
                Check::that("swarm runs in its image", &runtime.docker().check_binary().await),
            ]),
            Err(error) => checks.push(Check::failure("the runtime answers", error)),
        }
        let endpoints = self.endpoints(&team);
        checks.push(Check::that("each endpoint has its key", &endpoints));
        for endpoint in endpoints.unwrap_or_default() {
            checks.extend(check_endpoint(endpoint).await?);
        }
        checks.extend(join_all(destinations.iter().map(collector::can_reach)).await);
        checks
            .push(Check::that("there is room for traces", &has_room(&self.setup.store)).advisory());
        Ok(checks)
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

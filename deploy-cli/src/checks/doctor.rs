//! What `up` needs, checked all at once.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use bytesize::ByteSize;

use super::{Check, Outcome, expect};
use crate::Fleet;
use crate::bot::Bot;
use crate::inference::Key;

const ADVISED_FREE_SPACE: ByteSize = ByteSize::gb(5);

impl Fleet {
    pub async fn doctor(&self) -> Vec<Check> {
        let team = self.wanted();
        let mut checks =
            vec![Check::that("the bots' names, souls and policies are valid", team.as_ref())];
        let team = team.unwrap_or_default();
        match self.runtime().await {
            Ok(runtime) => checks.extend([
                Check::fact(format!("{} answers", runtime.describe())),
                Check::that("the sandboxes can be made", runtime.check(&team).await),
            ]),
            Err(error) => checks.push(Check::failure("the runtime answers", error)),
        }
        checks.extend(self.check_inference(&team).await);
        checks
            .push(Check::that("there is room for traces", has_room(&self.setup.store)).advisory());
        checks
    }

    async fn check_inference(&self, team: &[Bot]) -> Vec<Check> {
        let (file, url) = (&self.setup.inference_key, &self.setup.settings.inference_base_url);
        let key = Key::read(file);
        let mut checks = vec![Check::that("there is an inference key", key.as_ref())];
        let Ok(key) = key else { return checks };
        checks.push(Check::that("only you can read it", is_private(file)));
        let listed = key.try_on(url).await.map_err(|error| error.to_string()).flatten();
        checks.push(Check::that(format!("{url} takes it"), listed.as_ref()));
        let Ok(listed) = listed else { return checks };
        let models: BTreeSet<_> = team.iter().map(|bot| &bot.model).collect();
        checks.extend(models.into_iter().map(|model| {
            let outcome = expect(listed.contains(model), "not listed\nhint: check INFERENCE_MODEL");
            Check::that(format!("it offers {model}"), outcome)
        }));
        checks
    }
}

fn is_private(file: &Path) -> Outcome {
    let mode = file.metadata().map_err(|error| error.to_string())?.permissions().mode();
    expect(mode & 0o077 == 0, format!("others can\nhint: run `chmod 600 {}`", file.display()))
}

fn has_room(store: &Path) -> Outcome {
    // The store may not exist yet.
    let disk = store.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok());
    let free = ByteSize(disk.map_or(0, |disk| disk.f_bavail * disk.f_frsize));
    expect(free >= ADVISED_FREE_SPACE, format!("only {free} is free"))
}

//! Checking and copying a store, and what a purge of it cannot reach: both ends of their API.

use std::path::Path;
use std::{fs, io};

use axum::Router;
use axum::extract::{Query, State};
use axum::response::Response;
use axum::routing::{get, post};
use http::Method;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use swarm_collector::{Tokens, VIEWS, ballast};
use swarm_model::error::{ErrorKind, Problem};
use swarm_store::{Inbox, MANIFEST_FILE, Report, Store, files};
use walkdir::WalkDir;

use crate::api::answer;
use crate::node::Node;
use crate::{Client, Error, Result, blocking, discovery};

/// The record of what was exported. It is written at any time, so only SQLite can copy it.
const LEDGER: &str = "exports.sqlite";

pub(crate) fn routes(node: Node) -> Router {
    Router::new()
        .route("/api/check", post(check))
        .route("/api/checkpoint", post(checkpoint))
        .route("/api/beyond-purge", get(beyond_purge))
        .with_state(node)
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct CheckOptions {
    accept_loss: bool,
}

async fn check(State(node): State<Node>, Query(options): Query<CheckOptions>) -> Response {
    answer(move || {
        let store = node.index.store();
        let (mut report, rebuilds) = (store.check()?, node.index.rebuilds());
        report.repairs.extend(node.collector.check()?);
        store.upgrade()?;
        node.collector.vet_restored_records()?;
        // This rebuilds the index if the repairs call for that.
        node.index.view()?;
        if node.index.rebuilds() > rebuilds && report.records > 0 {
            report.repairs.push("rebuilt the index".into());
        }
        if options.accept_loss {
            store.accept_losses()?;
        }
        Ok(report)
    })
    .await
}

/// Leaves every span in Parquet, and answers with a copy of the ledger, if there is one.
async fn checkpoint(State(node): State<Node>) -> Result<Vec<u8>> {
    blocking(move || {
        let (ledger, mut copy) = (node.folder().join(LEDGER), Vec::new());
        // First, so that it claims no span that the backup lacks.
        if ledger.exists() {
            let file =
                tempfile::NamedTempFile::new_in(node.folder()).map_err(Error::file(&ledger))?;
            Connection::open(&ledger)
                .and_then(|db| db.execute("VACUUM INTO ?", [file.path().to_string_lossy()]))
                .map_err(Error::file(&ledger))?;
            copy = fs::read(&file).map_err(Error::file(&ledger))?;
        }
        node.index.store().flush()?;
        node.index.store().mend_manifest()?;
        Ok(copy)
    })
    .await
}

/// The places that may still hold what a purge has deleted, for a person.
#[derive(Serialize, Deserialize)]
pub struct BeyondPurge {
    /// While there are any of these, the purge is incomplete.
    pub in_store: Vec<String>,
    pub elsewhere: Vec<String>,
}

async fn beyond_purge(State(node): State<Node>) -> Response {
    let collectors = node.sharing.beyond_purge().await;
    answer(move || {
        let (folder, mut places) = (node.folder(), collectors?);
        if swarm_bucket::has_published(folder) || folder.join(VIEWS).exists() {
            places.push("the shared store and its views; purge with --store too".into());
        }
        if !Tokens::new(folder).bots()?.is_empty() {
            places
                .push("the bots' own sessions, and any spans that they have yet to deliver".into());
        }
        let exports = node.exporter.status()?.into_iter().filter(|export| export.spans_sent > 0);
        places.extend(exports.map(|export| format!("what was exported to {}", export.target)));
        Ok(BeyondPurge { in_store: unsearched_files(node.index.store())?, elsewhere: places })
    })
    .await
}

/// The store's own files of spans that no purge looks in, each with the reason.
fn unsearched_files(store: &Store) -> Result<Vec<String>> {
    let (folder, damaged) = (store.folder(), store.folder().join(files::DAMAGED));
    let may_hold_spans = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_bookkeeping =
            [MANIFEST_FILE, discovery::FILE_NAME].iter().any(|it| name.starts_with(it));
        entry.file_type().is_file() && !is_bookkeeping
    };
    let mut places = Vec::new();
    for entry in WalkDir::new(&damaged).into_iter().flatten().filter(may_hold_spans) {
        places.push(format!("{}, which was set aside", entry.path().display()));
    }
    for name in store.committed().0.lost_files() {
        if !folder.join(&name).exists() && !damaged.join(&name).exists() {
            places.push(format!("{}, which is missing", folder.join(name).display()));
        }
    }
    for path in store.unlisted_files()? {
        places.push(format!("{}, whose segment lacks its other file", path.display()));
    }
    if !Inbox::files(folder)?.is_empty() {
        places
            .push("the spans that a waiting collector has taken; purge again once it runs".into());
    }
    Ok(places)
}

impl Client {
    /// Verifies every file of the store, and mends what it can. With `accept_loss`, what is lost is
    /// reported this one last time.
    pub async fn check(&self, accept_loss: bool) -> Result<Report> {
        self.json(self.request(Method::POST, &["check"], &CheckOptions { accept_loss })).await
    }

    pub async fn beyond_purge(&self) -> Result<BeyondPurge> {
        self.json(self.request(Method::GET, &["beyond-purge"], &())).await
    }

    /// Copies the store in `from`, which is this client's, to a new or empty folder. Returns how
    /// many records the copy has.
    ///
    /// This process does the copying, since a collector in a container could not reach `to`.
    pub async fn back_up(&self, from: &Path, to: &Path) -> Result<u64> {
        files::create_folder(to).map_err(Error::file(to))?;
        let canonical = |folder: &Path| folder.canonicalize().map_err(Error::file(folder));
        let is_empty = fs::read_dir(to).map_err(Error::file(to))?.next().is_none();
        if !is_empty || canonical(to)?.starts_with(canonical(from)?) {
            let problem = Problem::input(format!("cannot put a backup in {}", to.display()));
            return Err(problem.hint("name a new or empty folder, outside the store").into());
        }
        let ledger = self.send(self.request(Method::POST, &["checkpoint"], &())).await?;
        let (from, to) = (from.to_owned(), to.to_owned());
        blocking(move || {
            let copied = copy_store(&from, &to, &ledger);
            // Part of a store could be taken for a backup, and would be in the way of the next try.
            if copied.is_err() {
                empty_folder(&to).map_err(Error::file(&to))?;
            }
            copied
        })
        .await
    }
}

/// Returns how many records the copy has.
fn copy_store(from: &Path, to: &Path, ledger: &[u8]) -> Result<u64> {
    if !ledger.is_empty() {
        files::replace(&to.join(LEDGER), ledger).map_err(Error::file(to))?;
    }
    copy_other_files(from, to)?;
    // Last, so that a backup which has any span has the key that masked it.
    match swarm_store::copy_segments(from, to) {
        Err(damaged @ swarm_store::Error::Damaged(_)) => {
            let problem =
                Problem::new(ErrorKind::Storage, format!("no backup was made: {damaged}"));
            Err(problem.hint("run `swarm check`; a backup then copies what is not lost").into())
        }
        other => Ok(other?.records()),
    }
}

/// Leaves the folder itself, which may be a mount point.
fn empty_folder(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }?;
    }
    Ok(())
}

/// Keys, tokens, purges, problems' states and saved queries. Each is only ever replaced whole.
fn copy_other_files(from: &Path, to: &Path) -> Result<()> {
    let is_wanted = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with('.') || entry.depth() == 1 && is_left_out(&name))
    };
    for entry in WalkDir::new(from).follow_links(true).into_iter().filter_entry(is_wanted) {
        let entry = entry.map_err(Error::file(from))?;
        let (path, kind) = (entry.path(), entry.file_type());
        let copy = to.join(path.strip_prefix(from).unwrap_or(path));
        if kind.is_dir() {
            files::create_folder(&copy).map_err(Error::file(&copy))?;
        } else if kind.is_file()
            && let Some(contents) = files::read_if_present(path).map_err(Error::file(path))?
        {
            files::replace(&copy, &contents).map_err(Error::file(&copy))?;
        }
    }
    Ok(())
}

/// What is copied in another way, is derived, or would make the copy pass for the original.
fn is_left_out(name: &str) -> bool {
    swarm_store::is_own_name(name)
        || swarm_bucket::is_publisher_record(name)
        || name.contains(".sqlite")
        || [VIEWS, ballast::FILE_NAME, discovery::FILE_NAME].contains(&name)
}

//! The operator's API, wherever the store is open.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use bytes::Bytes;
use http::header::TE;
use http::{Method, Response, StatusCode};
use reqwest::RequestBuilder;
use serde::Serialize;
use serde::de::DeserializeOwned;
use swarm_export::{Job, Step};
use swarm_model::Source;
use swarm_model::error::{ErrorKind, Problem};
use swarm_model::time::Nanos;
use swarm_stitcher::findings::{BotHealth, Finding};
use swarm_stitcher::{Tree, TurnId};
use tempfile::TempDir;
use tower::ServiceExt;
use url::Url;

use crate::api::{self, Options, TreeList};
use crate::discovery::{self, Announcement};
use crate::error::problem_in;
use crate::node::Node;
use crate::{
    Download, Error, Format, Location, Purge, Receipt, Result, Settings, Status, TreeFilter,
};

pub(crate) const LOCK_POLL: Duration = Duration::from_millis(20);
const PATIENT_POLLS: u32 = 100;

/// Drop it soon: while it has a store open itself, no other process can.
pub struct Client {
    http: reqwest::Client,
    base: Url,
    way: Way,
    _stand_in: Option<TempDir>,
}

enum Way {
    Remote { token: String, in_container: bool },
    Local { node: Node, api: Router, has_written: AtomicBool },
}

impl Client {
    /// Where there is no store, it answers as an empty one would, and leaves the folder alone.
    pub async fn connect(location: &Location) -> Result<Self> {
        if location.is_vacant() {
            let empty = TempDir::new().map_err(Error::file(std::env::temp_dir()))?;
            let client = Self::connect_or_create(&empty.path().into()).await?;
            return Ok(Self { _stand_in: Some(empty), ..client });
        }
        let client = Self::connect_or_create(location).await?;
        if location.is_view() {
            client.send(client.request(Method::POST, &["refresh"], &())).await?;
        }
        Ok(client)
    }

    /// Waits for as long as another command has the store open.
    pub async fn connect_or_create(location: &Location) -> Result<Self> {
        let folder = &location.folder();
        let mut polls = 0;
        loop {
            if let Some(found) = Announcement::of_container(folder).await? {
                return Self::remote(folder, found);
            }
            if let Some(node) =
                Node::try_open(location, &Settings::from_env()?.without_retention()).await?
            {
                let way =
                    Way::Local { api: api::routes(node.clone()), node, has_written: false.into() };
                return Self::new(None, way);
            }
            if let Some(found) = Announcement::of_lock_holder(folder).await? {
                return Self::remote(folder, found);
            }
            polls += 1;
            if polls == PATIENT_POLLS {
                tracing::info!("waiting for another swarm command to finish with the store");
            }
            tokio::time::sleep(LOCK_POLL).await;
        }
    }

    fn remote(folder: &Path, found: Announcement) -> Result<Self> {
        let token = discovery::operator_token(folder)?;
        Self::new(Some(&found), Way::Remote { token, in_container: found.in_container })
    }

    fn new(collector: Option<&Announcement>, way: Way) -> Result<Self> {
        let nominal = || Url::parse("http://localhost").expect("a valid URL");
        let base = collector.map_or_else(nominal, |found| found.api.clone());
        Ok(Self { http: discovery::http_client(collector)?, base, way, _stand_in: None })
    }

    /// Leaves what was imported in Parquet. It is safe in the log without this.
    pub async fn close(self) -> Result<()> {
        match self.way {
            Way::Local { node, has_written, .. } if has_written.load(Ordering::Relaxed) => {
                node.flush().await
            }
            _ => Ok(()),
        }
    }

    pub async fn trees(&self, filter: &TreeFilter) -> Result<TreeList> {
        self.json(self.request(Method::GET, &["trees"], filter)).await
    }

    /// The same trees, with where the search matched in each.
    pub async fn matches(&self, filter: &TreeFilter) -> Result<Vec<swarm_query::ListedTree>> {
        self.json(self.request(Method::GET, &["matches"], filter)).await
    }

    /// `id` is any tree, turn, trace or span id.
    pub async fn tree(&self, id: &str, bodies: bool) -> Result<Tree> {
        self.json(self.request(
            Method::GET,
            &["trees", id],
            &Options { bodies, ..Options::default() },
        ))
        .await
    }

    /// The same tree, as an ATIF trajectory.
    pub async fn trajectory(&self, id: &str) -> Result<serde_json::Value> {
        self.json(self.request(Method::GET, &["trees", id, "atif"], &())).await
    }

    /// Many trees, with no bodies, which is faster than one at a time.
    pub async fn outlines(&self, roots: &[TurnId]) -> Result<Vec<Tree>> {
        self.json(self.request(Method::POST, &["outlines"], &()).json(roots)).await
    }

    /// One tree, with each step's argument and result in brief.
    pub async fn briefed_tree(&self, id: &str) -> Result<Tree> {
        self.json(self.request(Method::GET, &["trees", id, "briefs"], &())).await
    }

    /// One span, whole, by its id or the start of that.
    pub async fn span(&self, id: &str) -> Result<swarm_query::Step> {
        self.json(self.request(Method::GET, &["spans", id], &())).await
    }

    pub async fn findings(&self, filter: &swarm_query::FindingFilter) -> Result<Vec<Finding>> {
        self.json(self.request(Method::GET, &["findings"], filter)).await
    }

    pub async fn health(&self) -> Result<Vec<BotHealth>> {
        self.json(self.request(Method::GET, &["health"], &())).await
    }

    pub async fn routes(
        &self,
        since: Option<Nanos>,
        until: Option<Nanos>,
    ) -> Result<Vec<swarm_query::Route>> {
        let options = Options { since, until, ..Options::default() };
        self.json(self.request(Method::GET, &["routes"], &options)).await
    }

    pub async fn status(&self) -> Result<Status> {
        self.json(self.request(Method::GET, &["status"], &())).await
    }

    /// `cluster` is the URL of a scheduler, if executors are to do the work.
    pub async fn sql(&self, query: &str, format: Format, cluster: Option<Url>) -> Result<Download> {
        let options = Options { format, cluster, ..Options::default() };
        let request = self.request(Method::POST, &["sql"], &options).header(TE, "trailers");
        self.download(request.body(query.to_owned())).await
    }

    pub async fn sql_rows<T: DeserializeOwned>(&self, query: &str) -> Result<Vec<T>> {
        let json = self.sql(query, Format::Json, None).await?.whole().await?;
        serde_json::from_slice(&json).map_err(Error::Answer)
    }

    /// Stores an OTLP protobuf request.
    pub async fn import(&self, request: Bytes, source: Source) -> Result<Receipt> {
        if let Way::Local { has_written, .. } = &self.way {
            has_written.store(true, Ordering::Relaxed);
        }
        self.json(
            self.request(Method::POST, &["import"], &Options { source, ..Options::default() })
                .body(request),
        )
        .await
    }

    /// Makes one step of an export. Whichever process has the store open does the sending.
    pub async fn export(&self, job: &Job) -> Result<Step> {
        let mut job = job.clone();
        if let Way::Remote { in_container: true, .. } = self.way {
            job.target.replace_loopback("host.docker.internal")?;
        }
        self.json(self.request(Method::POST, &["export"], &()).json(&job)).await
    }

    /// Returns how many spans were deleted.
    pub async fn purge(&self, purge: &Purge) -> Result<usize> {
        self.json(self.request(Method::POST, &["purge"], &()).json(purge)).await
    }

    pub(crate) fn request(
        &self,
        method: Method,
        path: &[&str],
        query: &impl Serialize,
    ) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("api").extend(path);
        }
        self.http.request(method, url).query(query)
    }

    pub(crate) async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        serde_json::from_slice(&self.send(request).await?).map_err(Error::Answer)
    }

    pub(crate) async fn send(&self, request: RequestBuilder) -> Result<Vec<u8>> {
        self.download(request).await?.whole().await
    }

    /// Returns once the answer has begun, unless it is an error.
    async fn download(&self, request: RequestBuilder) -> Result<Download> {
        let response = match &self.way {
            Way::Local { api, .. } => send_locally(api, request)
                .await
                .map_err(|cause| Problem::new(ErrorKind::Internal, cause))?,
            Way::Remote { token, in_container } => {
                let response = request.bearer_auth(token).send().await.map_err(|_| {
                    let hint = match in_container {
                        true => "the store belongs to a container; `swarm up` starts it",
                        false => "it may have just stopped; try again",
                    };
                    Error::Unreachable { url: self.base.to_string(), hint }
                })?;
                Response::from(response).map(Body::new)
            }
        };
        // A command that found damage must not leave it for the next command to trip over.
        if let Way::Local { node, .. } = &self.way {
            node.index.store().set_damaged_aside()?;
        }
        match (response.status(), Download(response.into_body())) {
            (StatusCode::OK, body) => Ok(body),
            (status, body) => Err(problem_in(status, &body.whole().await?).into()),
        }
    }
}

async fn send_locally(
    api: &Router,
    request: RequestBuilder,
) -> std::result::Result<Response<Body>, axum::BoxError> {
    let request = http::Request::try_from(request.build()?)?.map(Body::new);
    Ok(api.clone().oneshot(request).await?)
}

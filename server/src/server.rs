//! The running collector.

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::routing::get;
use axum::{Router, middleware};
use swarm_collector::Intake;
use swarm_collector::receive::{Access, Receiver};
use swarm_export::Job;
use swarm_model::error::{ErrorKind, Problem};
use swarm_store::Inbox;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::DropGuard;
use url::Url;

use crate::access::{self, Operator};
use crate::client::LOCK_POLL;
use crate::discovery::{self, Announcement, FolderId};
use crate::listen::{Listener, Tasks};
use crate::location::Role;
use crate::metrics::Metrics;
use crate::node::Node;
use crate::settings::Address;
use crate::shared::{Sharing, retrying, while_in_step};
use crate::{Listen, Location, Result, Settings, alerts, api, blocking, jobs, tls};

/// How long a stop may take. Every acknowledged span is in the log, so what it leaves undone is
/// only done at the next start.
pub const STOP_TIMEOUT: Duration = Duration::from_millis(1500);
/// How long to try for the inbox, which a command takes for a moment to look into it.
const INBOX_POLLS: u32 = 50;

/// The URLs that a collector serves.
#[derive(Clone, Debug)]
pub struct Addresses {
    pub http: Option<Url>,
    pub grpc: Option<Url>,
    pub ui: Option<Url>,
    pub unverified_http: Option<Url>,
}

pub struct Server {
    pub addresses: Addresses,
    node: Node,
    gives_way: bool,
    tasks: Tasks,
    running: DropGuard,
}

/// The addresses that take spans.
struct IngestPorts {
    http: Option<Listener>,
    grpc: Option<Listener>,
    unverified_http: Option<Listener>,
}

impl Server {
    /// Takes spans at once, and returns when it has the store open and serves reads too.
    pub async fn start(
        location: &Location,
        mut listen: Listen,
        settings: &Settings,
    ) -> Result<Self> {
        let folder = &location.folder();
        let files = listen.tls_cert.as_ref().zip(listen.tls_key.as_ref());
        let tls = files.map(|(certificate, key)| tls::from_files(certificate, key)).transpose()?;
        let (team, secrets) = (settings.team()?, settings.secrets()?);
        let export_jobs = suit_to_role(&mut listen, &location.role)?;
        let in_container = listen.advertise.is_some();
        refuse_if_served(folder, in_container).await?;

        let ports = IngestPorts::bind(&listen, &tls)?;
        let ui = bind(listen.ui, "ui", &tls)?;
        let url_of = |listener: &Option<Listener>| listener.as_ref().map(Listener::url);
        let addresses = Addresses {
            http: url_of(&ports.http),
            grpc: url_of(&ports.grpc),
            ui: url_of(&ui),
            unverified_http: url_of(&ports.unverified_http),
        };
        let (tasks, running) = Tasks::new();
        let mut intake = None;
        if ports.any() {
            let inbox = take_inbox(folder, settings).await?;
            // So that whoever has had a span acknowledged can already read the token.
            swarm_collector::stored_secret(&folder.join(discovery::TOKEN_FILE))?;
            Sharing::join(location).await?;
            let taking = intake.insert(Arc::new(Intake::new(folder, secrets, Some(inbox))?));
            ports.serve(&Receiver::new(taking.clone()), &tasks);
        }
        let is_listening = intake.is_some();
        let gives_way = !is_listening && !location.is_view();
        let node = open(location, settings, intake).await?;
        if is_listening {
            tasks.spawn(jobs::note_listening(node.index.store().heartbeats().clone()));
        }
        if let Sharing::Publishing(publishing) = &node.sharing {
            publishing.settings.get_or_init(|| serde_json::json!(team));
        }
        // A view must not export, or alert, from what it knew when it last ran.
        if location.is_view() {
            node.exchange().await?;
        }

        let metrics = Metrics::new(&node, addresses.unverified_http.is_some());
        let (exchanges, failing) = watch::channel(false);
        let is_stale = location.is_view().then(|| failing.clone());
        if !matches!(location.role, Role::Alone) {
            tasks.spawn(node.clone().keep_exchanging(metrics.in_step.clone(), exchanges));
        }
        if !location.is_view() {
            tasks.spawn(jobs::keep_up(node.clone(), settings.retention().deletes_anything()));
            tasks.spawn(jobs::flush_when_overdue(node.clone()));
        }
        tasks.spawn(upgrade_then_send(&node, &tasks, export_jobs, listen.webhook, failing)?);

        let dashboard = listen.advertise.clone().or(addresses.ui.clone());
        let routes = operator_routes(&node, dashboard.as_ref(), tls.is_some(), metrics, is_stale)?;
        ui.into_iter().for_each(|listener| tasks.serve(listener, routes.clone()));
        let (api, certificate) =
            match listen.advertise.or(addresses.ui.clone().filter(|_| tls.is_none())) {
                Some(api) => (api, None),
                None => serve_local_commands(&tasks, routes, tls.is_some())?,
            };
        let identity = Some(FolderId::of(folder)?);
        let announcement =
            Announcement { api, certificate, dashboard, in_container, gives_way, folder: identity };
        announcement.write(folder)?;
        tasks.spawn(jobs::stay_announced(announcement, folder.clone()));
        Ok(Self { addresses, node, gives_way, tasks, running })
    }

    /// Returns when `interrupt` does; or, if this server takes no spans, when a collector wants the
    /// store.
    pub async fn run_until(&self, interrupt: impl Future<Output = ()>) {
        let is_wanted = async {
            while !Inbox::is_taken(self.node.folder()) {
                sleep(10 * LOCK_POLL).await;
            }
            tracing::info!("stopping, because a collector is taking over the store");
        };
        tokio::select! {
            () = interrupt => {}
            () = is_wanted, if self.gives_way => {}
        }
    }

    pub async fn stop(self) -> Result<()> {
        self.stop_within(STOP_TIMEOUT).await
    }

    /// As far as time allows: finishes the requests in progress, leaves every span in Parquet, and
    /// publishes. Blocking work may still be running afterwards, and is safe to kill.
    pub async fn stop_within(self, limit: Duration) -> Result<()> {
        let Self { node, tasks, running, .. } = self;
        let start = Instant::now();
        drop(running);
        let _ = timeout_at(start + (limit / 3).min(STOP_TIMEOUT), tasks.finish()).await;
        let index = node.index.clone();
        let stitched = timeout_at(start + limit, blocking(move || index.flush()));
        let (stitched, published) = tokio::join!(stitched, node.publish_by(start + limit));
        if let Err(cause) = published {
            tracing::warn!("{cause}; they are published at the next start");
        }
        discovery::withdraw(node.folder())?;
        Ok(stitched.unwrap_or(Ok(()))?)
    }
}

impl IngestPorts {
    fn bind(listen: &Listen, tls: &Option<TlsAcceptor>) -> Result<Self> {
        Ok(Self {
            http: bind(listen.http, "http", tls)?,
            grpc: bind(listen.grpc, "grpc", tls)?,
            unverified_http: bind(listen.unverified_http, "unverified-http", tls)?,
        })
    }

    fn any(&self) -> bool {
        self.http.is_some() || self.grpc.is_some() || self.unverified_http.is_some()
    }

    fn serve(self, receiver: &Receiver, tasks: &Tasks) {
        let access = |listener: &Listener| match listener.is_loopback() {
            true => Access::Anyone,
            false => Access::TokenHolders,
        };
        let served = [
            self.http.map(|listener| (receiver.http(access(&listener)), listener)),
            self.grpc.map(|listener| (receiver.grpc(access(&listener)), listener)),
            self.unverified_http.map(|listener| (receiver.http(Access::Anyone), listener)),
        ];
        served.into_iter().flatten().for_each(|(routes, listener)| tasks.serve(listener, routes));
    }
}

fn bind(
    address: Address,
    flag: &'static str,
    tls: &Option<TlsAcceptor>,
) -> Result<Option<Listener>> {
    address.0.map(|address| Listener::bind(address, flag, tls.clone())).transpose()
}

/// Switches off what a role must not do, and returns the exports that remain.
fn suit_to_role(listen: &mut Listen, role: &Role) -> Result<Vec<Job>> {
    let mut export_jobs = listen.exports.continuous()?;
    match role {
        Role::Alone => {}
        Role::View(_) => (listen.http, listen.grpc, listen.unverified_http) = Default::default(),
        // It has only its own ends of the handoffs between hosts, and a sent trace stays sent.
        Role::Publisher(_) => {
            if listen.webhook.take().is_some() | !std::mem::take(&mut export_jobs).is_empty() {
                tracing::warn!("with --store, exports and the webhook are left to `swarm view`");
            }
        }
    }
    Ok(export_jobs)
}

/// A command is waited for, but another server would never let go.
async fn refuse_if_served(folder: &Path, in_container: bool) -> Result<()> {
    if !in_container
        && let Some(Announcement { api, .. }) = Announcement::of_container(folder).await?
    {
        let cause = format!("the store belongs to the collector in a container at {api}");
        let hint = "`swarm down --all` ends that one, or choose another folder with --data";
        return Err(Problem::new(ErrorKind::Unavailable, cause).hint(hint).into());
    }
    match Announcement::of_lock_holder(folder).await? {
        Some(holder) if !holder.gives_way => Err(in_use(folder)),
        _ => Ok(()),
    }
}

fn in_use(folder: &Path) -> crate::Error {
    swarm_store::Error::InUse(folder.to_owned()).into()
}

async fn take_inbox(folder: &Path, settings: &Settings) -> Result<Inbox> {
    for _ in 0..INBOX_POLLS {
        if let Some(inbox) = Inbox::try_open(folder, settings.store_options())? {
            return Ok(inbox);
        }
        sleep(LOCK_POLL).await;
    }
    Err(in_use(folder))
}

/// Waits for as long as a command has the store.
async fn open(
    location: &Location,
    settings: &Settings,
    intake: Option<Arc<Intake>>,
) -> Result<Node> {
    let (folder, mut has_said_so) = (&location.folder(), false);
    loop {
        if let Some(node) = Node::try_open_to_serve(location, settings, intake.clone()).await? {
            return Ok(node);
        }
        if intake.is_none() && Announcement::of_lock_holder(folder).await?.is_some() {
            return Err(in_use(folder));
        }
        if !std::mem::replace(&mut has_said_so, true) {
            tracing::info!(
                "another swarm command has the store; reads wait for it, and spans do not"
            );
        }
        sleep(LOCK_POLL).await;
    }
}

/// Exports and alerts wait for the upgrade, since what they send cannot be taken back.
fn upgrade_then_send(
    node: &Node,
    tasks: &Tasks,
    export_jobs: Vec<Job>,
    webhook: Option<Url>,
    failing: watch::Receiver<bool>,
) -> Result<impl Future<Output = ()> + use<>> {
    let alerts = webhook.map(|webhook| alerts::job(node.clone(), webhook)).transpose()?;
    let (node, tasks) = (node.clone(), tasks.clone());
    Ok(async move {
        jobs::upgrade(&node).await;
        for job in export_jobs {
            let exporter = node.exporter.clone();
            tasks.spawn(while_in_step(failing.clone(), async move { exporter.watch(job).await }));
        }
        if let Some(alerts) = alerts {
            while_in_step(failing, alerts).await;
        }
    })
}

fn operator_routes(
    node: &Node,
    dashboard: Option<&Url>,
    is_tls: bool,
    metrics: Metrics,
    is_stale: Option<watch::Receiver<bool>>,
) -> Result<Router> {
    let operator = Operator {
        token: swarm_collector::stored_secret(&node.folder().join(discovery::TOKEN_FILE))?,
        cookie_name: format!("swarm-{}", dashboard.and_then(Url::port).unwrap_or_default()),
        is_tls,
    };
    let metrics = Arc::new(metrics);
    Ok(api::routes(node.clone())
        .merge(discovery::routes(node.folder().into()))
        .merge(retrying(swarm_dashboards::routes(node.reader.clone(), is_stale), node))
        .layer(middleware::from_fn_with_state(Arc::new(operator), access::guard))
        .route("/health", get("ok\n"))
        .route("/metrics", get(move || blocking(move || metrics.response()))))
}

/// Commands on this machine need a way in, whatever the operator's address is. Returns its URL, and
/// its certificate if it has one.
fn serve_local_commands(
    tasks: &Tasks,
    routes: Router,
    is_tls: bool,
) -> Result<(Url, Option<String>)> {
    let (tls, certificate) = is_tls.then(tls::for_local_commands).transpose()?.unzip();
    let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), "ui", tls)?;
    let url = listener.url();
    tasks.serve(listener, routes);
    Ok((url, certificate))
}

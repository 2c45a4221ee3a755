//! The running collector.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Router, middleware};
use http::header::CONTENT_TYPE;
use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use swarm_collector::receive::{Access, Receiver};
use swarm_model::time::now;
use tokio::net::TcpListener;
use tokio::sync::watch;
use url::Url;

use crate::access::{self, Operator};
use crate::client::LOCK_POLL;
use crate::discovery::{self, Announcement};
use crate::listen::{self, Tasks};
use crate::node::Node;
use crate::place::Role;
use crate::settings::Address;
use crate::shared::while_in_step;
use crate::{Error, Listen, Place, Result, Settings, alerts, api, blocking, exports};

const UPKEEP_INTERVAL: Duration = Duration::from_secs(10);
/// How long to wait for a command that has the store open.
const LOCK_POLLS: u32 = 500;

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
    tasks: Tasks,
}

type Bound = Option<(TcpListener, SocketAddr)>;

impl Server {
    pub async fn start(place: &Place, mut listen: Listen, settings: &Settings) -> Result<Self> {
        let folder = &place.folder();
        let tls = listen
            .tls_cert
            .as_ref()
            .zip(listen.tls_key.as_ref())
            .map(|(cert, key)| listen::tls(cert, key))
            .transpose()?;
        let mut export_jobs = listen.exports.continuous()?;
        match place.role {
            Role::Alone => {}
            Role::View(_) => {
                (listen.http, listen.grpc, listen.unverified_http) = Default::default()
            }
            // It has only its own ends of the handoffs between hosts, and a sent trace stays sent.
            Role::Publisher(_) => {
                if listen.webhook.take().is_some() | !std::mem::take(&mut export_jobs).is_empty() {
                    tracing::warn!(
                        "with --store, exports and the webhook are left to `swarm view`"
                    );
                }
            }
        }
        // Before recovery: a connection then waits in the backlog, where a refused one would lose
        // Relay's batch.
        let (http, grpc) = (bind(listen.http, "http").await?, bind(listen.grpc, "grpc").await?);
        let (ui, unverified) =
            (bind(listen.ui, "ui").await?, bind(listen.unverified_http, "unverified-http").await?);
        let node = open(place, settings, listen.advertise.is_some()).await?;

        let scheme = if tls.is_some() { "https" } else { "http" };
        let url_of = |bound: &Bound| bound.as_ref().map(|(_, address)| url(scheme, *address));
        let addresses = Addresses {
            http: url_of(&http),
            grpc: url_of(&grpc),
            ui: url_of(&ui),
            unverified_http: url_of(&unverified),
        };
        // A view must not export, or alert, from what it knew when it last ran.
        if place.is_view() {
            node.exchange().await?;
        }
        let dashboard = listen.advertise.clone().or(addresses.ui.clone());
        let operator = Operator {
            token: swarm_collector::stored_secret(&folder.join(discovery::TOKEN_FILE))?,
            cookie_name: format!(
                "swarm-{}",
                dashboard.as_ref().and_then(Url::port).unwrap_or_default()
            ),
            is_tls: tls.is_some(),
        };
        let (tasks, mut registry) = (Tasks::default(), Registry::default());
        let (exchanges, failing) = watch::channel(false);
        if !matches!(place.role, Role::Alone) {
            let last_success = Gauge::default();
            registry.register(
                "swarm_shared_store_in_step_timestamp_seconds",
                "When this process was last in step with the shared store",
                last_success.clone(),
            );
            tasks.spawn(node.clone().keep_exchanging(last_success, exchanges));
        }
        let operator_routes = operator_routes(&node, operator, registry, unverified.is_some());

        let receiver = Receiver::new(node.collector.clone());
        let serve = |bound: Bound, routes: &dyn Fn(Access) -> Router| {
            if let Some((listener, address)) = bound {
                let access = if address.ip().to_canonical().is_loopback() {
                    Access::Anyone
                } else {
                    Access::TokenHolders
                };
                tasks.serve(listener, routes(access), tls.clone());
            }
        };
        serve(http, &|access| receiver.http(access));
        serve(grpc, &|access| receiver.grpc(access));
        serve(unverified, &|_| receiver.http(Access::Anyone));
        serve(ui, &|_| operator_routes.clone());

        // Commands on this machine need a way in, whatever the operator's address is.
        let api = match listen.advertise.clone().or(addresses.ui.clone().filter(|_| tls.is_none()))
        {
            Some(api) => api,
            None => {
                let (listener, address) =
                    listen::bind((Ipv4Addr::LOCALHOST, 0).into(), "ui").await?;
                tasks.serve(listener, operator_routes, None);
                url("http", address)
            }
        };
        if !place.is_view() {
            tasks.spawn(upkeep(node.clone()));
        }
        for job in export_jobs {
            let exporter = node.exporter.clone();
            tasks.spawn(while_in_step(failing.clone(), async move { exporter.watch(job).await }));
        }
        if let Some(webhook) = listen.webhook {
            tasks.spawn(while_in_step(failing, alerts::job(node.clone(), webhook)?));
        }
        Announcement { api, dashboard, in_container: listen.advertise.is_some() }.write(folder)?;
        Ok(Self { addresses, node, tasks })
    }

    /// Finishes the requests in progress, and leaves every span in Parquet.
    pub async fn stop(self) -> Result<()> {
        self.tasks.finish().await;
        let flushed = self.node.flush().await;
        discovery::withdraw(self.node.folder()).and(flushed)
    }
}

async fn bind(address: Address, flag: &'static str) -> Result<Bound> {
    match address.0 {
        Some(address) => listen::bind(address, flag).await.map(Some),
        None => Ok(None),
    }
}

async fn open(place: &Place, settings: &Settings, in_container: bool) -> Result<Node> {
    let folder = &place.folder();
    if let Some(found) =
        Announcement::read(folder)?.filter(|found| found.in_container && !in_container)
    {
        let url = found.api;
        return Err(Error::Setting(format!(
            "the store belongs to the collector in a container at {url}\nhint: `swarm down --all` ends that one, or choose another folder with --data"
        )));
    }
    for _ in 0..LOCK_POLLS {
        if let Some(node) = Node::try_open(place, settings).await? {
            return Ok(node);
        }
        tokio::time::sleep(LOCK_POLL).await;
        if Announcement::read(folder)?.is_some() {
            break;
        }
    }
    Node::try_open(place, settings)
        .await?
        .ok_or_else(|| swarm_store::Error::InUse(folder.to_owned()).into())
}

fn url(scheme: &str, mut address: SocketAddr) -> Url {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    Url::parse(&format!("{scheme}://{}", SocketAddr::new(address.ip(), address.port())))
        .expect("a socket address is a valid host")
}

fn operator_routes(
    node: &Node,
    operator: Operator,
    mut registry: Registry,
    stands_in_for_otelcol: bool,
) -> Router {
    node.collector.metrics.register(&mut registry);
    if stands_in_for_otelcol {
        let accepted = node.collector.metrics.spans_accepted.clone();
        registry.register(
            "otelcol_exporter_sent_spans",
            "Spans stored, as the bash recipe asks for them",
            accepted,
        );
        registry.register(
            "otelcol_exporter_send_failed_spans",
            "Stored spans that were lost",
            Counter::<u64>::default(),
        );
    }
    let (store_bytes, free_bytes) = (Gauge::<i64>::default(), Gauge::<i64>::default());
    registry.register("swarm_store_bytes", "The size of the store", store_bytes.clone());
    registry.register(
        "swarm_disk_free_bytes",
        "Free space on the store's disk",
        free_bytes.clone(),
    );

    let (registry, measured) = (Arc::new(registry), node.clone());
    let metrics = move || {
        blocking(move || {
            store_bytes.set(swarm_collector::bytes_in(measured.folder()).cast_signed());
            free_bytes.set(measured.index.store().disk_space()?.0.cast_signed());
            let mut text = String::new();
            encode_registry(&mut text, &exports::metrics(measured.exporter.status()?))
                .and_then(|()| {
                    encode_registry(&mut text, &alerts::metrics(measured.webhook.lock().clone()))
                })
                .and_then(|()| encode(&mut text, &registry))
                .map_err(|cause| Error::Refused(cause.to_string()))?;
            Ok::<_, Error>(
                (
                    [(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
                    text,
                )
                    .into_response(),
            )
        })
    };
    api::routes(node.clone())
        .merge(swarm_dashboards::routes(node.reader.clone()))
        .layer(middleware::from_fn_with_state(Arc::new(operator), access::guard))
        .route("/health", get("ok\n"))
        .route("/metrics", get(metrics))
}

async fn upkeep(node: Node) {
    loop {
        let collector = node.collector.clone();
        // Not even a panic may end this loop.
        let outcome = tokio::task::spawn_blocking(move || {
            collector.upkeep(now()).map_err(|cause| cause.to_string())
        })
        .await;
        if let Err(cause) = outcome.unwrap_or_else(|panic| Err(panic.to_string())) {
            tracing::warn!(%cause, "upkeep failed; it will be tried again");
        }
        let _ = tokio::time::timeout(UPKEEP_INTERVAL, node.collector.upkeep_due.notified()).await;
    }
}

//! What `/metrics` says.

use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use swarm_model::error::{ErrorKind, Problem};

use crate::node::Node;
use crate::shared::Sharing;
use crate::{Result, alerts, exports};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) struct Metrics {
    node: Node,
    /// Those that are kept up to date as things happen.
    running: Registry,
    /// When the shared store was last in step, in seconds since 1970.
    pub in_step: Gauge,
}

impl Metrics {
    pub fn new(node: &Node, stands_in_for_otelcol: bool) -> Self {
        let (mut running, in_step) = (Registry::default(), Gauge::default());
        let ingest = &node.collector.intake.metrics;
        ingest.register(&mut running);
        if !matches!(node.sharing, Sharing::None) {
            let help = "When this process was last in step with the shared store";
            running.register("swarm_shared_store_in_step_timestamp_seconds", help, in_step.clone());
        }
        if stands_in_for_otelcol {
            let help = "Spans stored, as the bash recipe asks for them";
            running.register("otelcol_exporter_sent_spans", help, ingest.spans_accepted.clone());
            let (help, none) = ("Stored spans that were lost", Counter::<u64>::default());
            running.register("otelcol_exporter_send_failed_spans", help, none);
        }
        Self { node: node.clone(), running, in_step }
    }

    pub fn response(&self) -> Result<Response> {
        let measured = [
            self.of_store()?,
            exports::metrics(self.node.exporter.status()?),
            alerts::metrics(self.node.webhook.lock().clone()),
        ];
        let mut text = String::new();
        measured
            .iter()
            .try_for_each(|registry| encode_registry(&mut text, registry))
            .and_then(|()| encode(&mut text, &self.running))
            .map_err(|cause| Problem::new(ErrorKind::Internal, cause))?;
        Ok(([(CONTENT_TYPE, OPEN_METRICS)], text).into_response())
    }

    fn of_store(&self) -> Result<Registry> {
        let (store, mut registry) = (self.node.index.store(), Registry::default());
        let lost = store.lost_records();
        for (name, help, value) in [
            (
                "swarm_store_bytes",
                "The size of the store",
                swarm_collector::bytes_in(store.folder()),
            ),
            ("swarm_disk_free_bytes", "Free space on the store's disk", store.disk_space()?.0),
            ("swarm_records_lost", "Stored copies of spans whose file is damaged or missing", lost),
            (
                "swarm_records_stale",
                "Those that an upgrade has yet to reach",
                store.stale_records(),
            ),
        ] {
            let gauge = Gauge::<i64>::default();
            gauge.set(value.cast_signed());
            registry.register(name, help, gauge);
        }
        Ok(registry)
    }
}

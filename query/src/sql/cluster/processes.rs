//! Ballista's scheduler and executor, with our functions and our step.

use std::net::SocketAddr;
use std::sync::Arc;

use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::error::{BallistaError, Result};
use ballista_core::utils::default_session_builder;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use datafusion::execution::SessionState;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::SessionConfig;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use swarm_bucket::Bucket;
use tempfile::TempDir;
use tokio::net::TcpListener;
use url::Url;

use super::{MAX_MESSAGE_BYTES, config, plan};

/// Executors ask for work, so the scheduler need not call them, and each has only one port.
const POLICY: TaskSchedulingPolicy = TaskSchedulingPolicy::PullStaged;
/// After this long in silence, an executor's work goes to the others. With none left, queries fail.
const SILENCE_SECONDS: u64 = 10;
/// Plans and partial results hold trace text, so they are kept only until a client has had its rows.
const KEEP_SECONDS: u64 = 5 * 60;

/// Never returns, unless it fails.
pub async fn schedule(listener: TcpListener) -> Result<()> {
    let settings = Arc::new(SchedulerConfig {
        scheduling_policy: POLICY,
        executor_timeout_seconds: SILENCE_SECONDS,
        no_executors_grace_period_seconds: SILENCE_SECONDS,
        expire_dead_executor_interval_seconds: 1,
        finished_job_data_clean_up_interval_seconds: KEEP_SECONDS,
        finished_job_state_clean_up_interval_seconds: KEEP_SECONDS,
        // So that a client need reach only the scheduler.
        enable_embedded_flight_proxy: true,
        grpc_server_max_decoding_message_size: MAX_MESSAGE_BYTES,
        grpc_server_max_encoding_message_size: MAX_MESSAGE_BYTES,
        override_config_producer: Some(Arc::new(config)),
        override_session_builder: Some(Arc::new(session)),
        override_physical_codec: Some(plan::codec(None)),
        ..SchedulerConfig::default()
    });
    let cluster = BallistaCluster::new_from_config(&settings).await?;
    let scheduler =
        create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, settings).await?;
    start_grpc_service_with_listener(listener, scheduler).await
}

pub struct Executor {
    pub scheduler: Url,
    pub bucket: Bucket,
    pub listen: SocketAddr,
    /// How the others reach it, if not at the address that it calls from.
    pub host: Option<String>,
}

impl Executor {
    /// Returns on Ctrl-C or SIGTERM.
    pub async fn run(self) -> Result<()> {
        let work = TempDir::new()?;
        let spill = work.path().to_owned();
        let runtime = move |_: &SessionConfig| {
            let runtime = RuntimeEnvBuilder::new().with_temp_file_path(&spill).build_arc()?;
            runtime.deregister_object_store(ObjectStoreUrl::local_filesystem().as_ref())?;
            Ok(runtime)
        };
        let no_port = || BallistaError::Configuration("the scheduler's URL has no port".into());
        let settings = ExecutorProcessConfig {
            bind_host: self.listen.to_string().rsplit_once(':').unwrap_or_default().0.into(),
            port: self.listen.port(),
            external_host: self.host,
            scheduler_host: self.scheduler.host_str().unwrap_or_default().into(),
            scheduler_port: self.scheduler.port().ok_or_else(no_port)?,
            task_scheduling_policy: POLICY,
            work_dir: Some(work.path().display().to_string()),
            job_data_ttl_seconds: 12 * KEEP_SECONDS,
            job_data_clean_up_interval_seconds: KEEP_SECONDS,
            grpc_max_decoding_message_size: MAX_MESSAGE_BYTES,
            grpc_max_encoding_message_size: MAX_MESSAGE_BYTES,
            override_config_producer: Some(Arc::new(config)),
            override_runtime_producer: Some(Arc::new(runtime)),
            override_function_registry: Some(Arc::new((&session(config())?).into())),
            override_physical_codec: Some(plan::codec(Some(self.bucket))),
            ..ExecutorProcessConfig::default()
        };
        start_executor_process(Arc::new(settings)).await
    }
}

/// It has our functions, and no way to the machine's files.
fn session(config: SessionConfig) -> datafusion::error::Result<SessionState> {
    let mut state = default_session_builder(config)?;
    state.runtime_env().deregister_object_store(ObjectStoreUrl::local_filesystem().as_ref())?;
    datafusion_functions_json::register_all(&mut state)?;
    Ok(state)
}

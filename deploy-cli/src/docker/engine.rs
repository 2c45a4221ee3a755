//! The Docker engine, seen as one deployment sees it.
//!
//! Nothing is changed or removed here unless it carries the deployment's owner label.

use std::collections::HashMap;

use backon::{ConstantBuilder, Retryable};
use bollard::Docker;
use bollard::container::LogOutput;
use bollard::errors::Error::DockerResponseServerError;
use bollard::exec::StartExecResults;
use bollard::models::{ContainerSummaryStateEnum as Status, ExecConfig, VolumeCreateRequest};
use bollard::query_parameters::{
    CreateContainerOptionsBuilder, CreateImageOptionsBuilder, InspectImageOptions,
    ListContainersOptionsBuilder, ListVolumesOptionsBuilder, LogsOptionsBuilder,
    RemoveContainerOptionsBuilder, RemoveVolumeOptions, RenameContainerOptionsBuilder,
};
use bytesize::ByteSize;
use futures::{Stream, StreamExt, TryStreamExt};
use swarm_model::text::root_cause;
use tokio::io::AsyncWriteExt;

use super::container::{BOT_LABEL, Container, FINGERPRINT_LABEL, OWNER_LABEL, PORTS_LABEL, labels};
use crate::error::{Error, Result};
use crate::name::BotName;
use crate::output::{LOG_LINES, Output, wait_or_show_log};
use crate::phase::Phase;

pub(super) struct Engine {
    pub api: Docker,
    pub owner: String,
    pub version: String,
    pub cores: f64,
    /// Whether containers run in a virtual machine, whose loopback is not the host's.
    pub is_virtual: bool,
}

/// A container that exists.
pub(super) struct Existing {
    id: String,
    pub name: String,
    pub is_ours: bool,
    pub bot: Option<String>,
    pub fingerprint: Option<String>,
    pub phase: Phase,
    pub published: Vec<u16>,
}

impl Engine {
    pub async fn connect(owner: String) -> Result<Self> {
        let connect = async {
            let api = Docker::connect_with_defaults()?.negotiate_version().await?;
            Ok::<_, bollard::errors::Error>((api.info().await?, api))
        };
        let (info, api) = connect.await.map_err(|error| Error::NoDocker(root_cause(&error)))?;
        let remaps_users = |option: &String| option == "name=rootless" || option == "name=userns";
        if info.security_options.iter().flatten().any(remaps_users) {
            return Err(Error::RootlessDocker);
        }
        let is_desktop = info.operating_system.as_deref() == Some("Docker Desktop");
        Ok(Self {
            api,
            owner,
            version: info.server_version.unwrap_or_default(),
            cores: info.ncpu.unwrap_or(1) as f64,
            is_virtual: is_desktop || !cfg!(target_os = "linux"),
        })
    }

    /// Every container, whoever made it.
    pub async fn containers(&self) -> Result<Vec<Existing>> {
        let all = ListContainersOptionsBuilder::new().all(true).build();
        let found = self.api.list_containers(Some(all)).await?.into_iter().map(|summary| {
            let mut labels = summary.labels.unwrap_or_default();
            let name = summary.names.iter().flatten().next();
            let ports = labels.remove(PORTS_LABEL).unwrap_or_default();
            Existing {
                id: summary.id.unwrap_or_default(),
                name: name.map_or("", |name| name.trim_start_matches('/')).into(),
                is_ours: labels.get(OWNER_LABEL) == Some(&self.owner),
                bot: labels.remove(BOT_LABEL),
                fingerprint: labels.remove(FINGERPRINT_LABEL),
                phase: match summary.state {
                    Some(Status::RUNNING) => Phase::Ready,
                    Some(Status::RESTARTING) => Phase::Restarting,
                    Some(Status::CREATED | Status::EXITED) => Phase::Stopped,
                    _ => Phase::Stuck,
                },
                published: ports.split(' ').filter_map(|port| port.parse().ok()).collect(),
            }
        });
        Ok(found.collect())
    }

    async fn ours(&self, name: &str) -> Result<Option<Existing>> {
        Ok(self.containers().await?.into_iter().find(|found| found.is_ours && found.name == name))
    }

    pub async fn phase(&self, name: &str) -> Result<Phase> {
        Ok(self.ours(name).await?.map_or(Phase::Missing, |found| found.phase))
    }

    /// Does the least that leaves this container running, and says what that was.
    pub async fn ensure(&self, wanted: &Container) -> Result<Option<&'static str>> {
        // Docker may still be creating or removing it for a command that was interrupted.
        let is_conflict = |error: &Error| {
            matches!(error, Error::Docker(DockerResponseServerError { status_code: 409, .. }))
        };
        let patience = ConstantBuilder::new().with_max_times(20);
        (|| self.ensure_once(wanted)).retry(patience).when(is_conflict).await
    }

    async fn ensure_once(&self, wanted: &Container) -> Result<Option<&'static str>> {
        let found = self.ours(&wanted.name).await?;
        let is_current = |found: &Existing| found.fingerprint == Some(wanted.fingerprint());
        let action = match found {
            Some(found) if is_current(&found) && found.phase == Phase::Ready => return Ok(None),
            Some(found) if is_current(&found) && found.phase == Phase::Stopped => "started",
            Some(found) => {
                self.remove(&found).await?;
                self.create(wanted).await?;
                "replaced"
            }
            None => {
                self.create(wanted).await?;
                "created"
            }
        };
        self.api.start_container(&wanted.name, None).await?;
        Ok(Some(action))
    }

    async fn create(&self, wanted: &Container) -> Result<()> {
        let name = CreateContainerOptionsBuilder::new().name(&wanted.name).build();
        self.api.create_container(Some(name), wanted.to_request(&self.owner)).await?;
        Ok(())
    }

    /// Removes those of our containers that `select` picks, and returns their names.
    pub async fn remove_where(&self, select: impl Fn(&Existing) -> bool) -> Result<Vec<String>> {
        let mut selected = self.containers().await?;
        selected.retain(|found| found.is_ours && select(found));
        futures::future::try_join_all(selected.iter().map(|found| self.remove(found))).await?;
        Ok(selected.into_iter().map(|found| found.name).collect())
    }

    async fn remove(&self, found: &Existing) -> Result<()> {
        if found.phase == Phase::Ready {
            self.api.stop_container(&found.id, None).await?;
        }
        let force = RemoveContainerOptionsBuilder::new().force(true).build();
        Ok(self.api.remove_container(&found.id, Some(force)).await?)
    }

    /// Polls until `is_ready`, but gives up as soon as the container has stopped.
    pub async fn wait(&self, name: &str, is_ready: impl AsyncFn() -> bool) -> Result<()> {
        let log = || Ok(self.logs(name, LOG_LINES, false).boxed());
        wait_or_show_log(name, is_ready, async || self.phase(name).await, log).await
    }

    pub fn logs(
        &self,
        name: &str,
        lines: usize,
        follow: bool,
    ) -> impl Stream<Item = Result<String>> + use<> {
        let options = LogsOptionsBuilder::new().stdout(true).stderr(true).follow(follow);
        let chunks = self.api.logs(name, Some(options.tail(&lines.to_string()).build()));
        chunks.map_ok(|chunk| chunk.to_string()).err_into()
    }

    pub async fn run(
        &self,
        name: &str,
        command: &[&str],
        stdin: &[u8],
        max_bytes: usize,
    ) -> Result<Output> {
        let config = ExecConfig {
            cmd: Some(command.iter().map(ToString::to_string).collect()),
            attach_stdin: Some(!stdin.is_empty()),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..ExecConfig::default()
        };
        let id = self.api.create_exec(name, config).await?.id;
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        if let StartExecResults::Attached { mut input, mut output } =
            self.api.start_exec(&id, None).await?
        {
            let feed = async {
                // If the command stops reading, its exit code says why.
                if !stdin.is_empty() && input.write_all(stdin).await.is_ok() {
                    let _ = input.shutdown().await;
                }
                std::future::pending().await
            };
            let collect = async {
                while let Some(chunk) = output.try_next().await? {
                    let is_error = matches!(chunk, LogOutput::StdErr { .. });
                    if is_error { &mut stderr } else { &mut stdout }
                        .extend_from_slice(chunk.as_ref());
                    if stdout.len() + stderr.len() > max_bytes {
                        let problem = format!("it gave more than {}", ByteSize(max_bytes as u64));
                        return Err(Error::trying("run a command in a bot")(problem));
                    }
                }
                Ok(())
            };
            tokio::select! { done = collect => done, never = feed => never }?;
        }
        let succeeded = self.api.inspect_exec(&id).await?.exit_code == Some(0);
        Ok(Output { succeeded, stdout, stderr })
    }

    /// Whether running this container would take the place of one that runs now.
    pub async fn would_interrupt(&self, wanted: &Container) -> Result<bool> {
        let running = self.ours(&wanted.name).await?.filter(|found| found.phase == Phase::Ready);
        Ok(running.is_some_and(|found| found.fingerprint != Some(wanted.fingerprint())))
    }

    /// Runs a container to its end and removes it. Returns what it printed, if it failed.
    pub async fn failure_of(&self, container: &Container) -> Result<Option<String>> {
        let mut request = container.to_request(&self.owner);
        request.host_config.iter_mut().for_each(|config| config.restart_policy = None);
        let id = self.api.create_container(None, request).await?.id;
        let run = async {
            self.api.start_container(&id, None).await?;
            let log: String = self.logs(&id, LOG_LINES, true).try_collect().await?;
            let ended = self.api.wait_container(&id, None).try_collect::<Vec<_>>().await;
            Ok::<_, Error>(ended.is_err().then_some(log))
        };
        let failure = run.await.unwrap_or_else(|error| Some(error.to_string()));
        let force = RemoveContainerOptionsBuilder::new().force(true).build();
        self.api.remove_container(&id, Some(force)).await?;
        Ok(failure)
    }

    pub async fn pull(&self, image: &str) -> Result<()> {
        // With no tag, Docker would pull every one.
        let has_tag = image.rsplit('/').next().is_some_and(|name| name.contains(':'));
        let options = CreateImageOptionsBuilder::new().from_image(image);
        let options = if has_tag { options } else { options.tag("latest") };
        let steps = self.api.create_image(Some(options.build()), None, None);
        Ok(steps.try_for_each(async |_| Ok(())).await?)
    }

    pub async fn stop_and_rename(&self, name: &str, new_name: &str) -> Result<()> {
        self.api.stop_container(name, None).await?;
        let options = RenameContainerOptionsBuilder::new().name(new_name).build();
        Ok(self.api.rename_container(name, options).await?)
    }

    /// Creates a bot's volume, unless it exists.
    pub async fn ensure_volume(
        &self,
        name: &str,
        bot: &BotName,
        options: &[(&str, &str)],
    ) -> Result<()> {
        let options = options.iter().map(|&(name, value)| (name.into(), value.into()));
        let request = VolumeCreateRequest {
            name: Some(name.into()),
            driver_opts: Some(options.collect()),
            labels: Some(labels(&self.owner, Some(bot))),
            ..VolumeCreateRequest::default()
        };
        Ok(self.api.create_volume(request).await.map(drop)?)
    }

    pub async fn remove_volumes(&self, bot: &BotName) -> Result<()> {
        let labels = vec![format!("{OWNER_LABEL}={}", self.owner), format!("{BOT_LABEL}={bot}")];
        let filters = HashMap::from([("label", labels)]);
        let ours = ListVolumesOptionsBuilder::new().filters(&filters).build();
        for volume in self.api.list_volumes(Some(ours)).await?.volumes.unwrap_or_default() {
            self.api.remove_volume(&volume.name, None::<RemoveVolumeOptions>).await?;
        }
        Ok(())
    }

    pub async fn image_id(&self, name: &str) -> Result<Option<String>> {
        match self.api.inspect_image(name, None::<InspectImageOptions>).await {
            Err(DockerResponseServerError { status_code: 404, .. }) => Ok(None),
            image => Ok(image?.id),
        }
    }
}

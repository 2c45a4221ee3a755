//! The description of a container. Every one is locked down in the same way.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bollard::models::{
    ContainerCreateBody, HostConfig, HostConfigLogConfig, Mount, MountBindOptions, MountType,
    PortBinding, RestartPolicy, RestartPolicyNameEnum,
};
use itertools::Itertools;
use serde::Serialize;

use crate::error::{Error, Result};
use crate::name::BotName;
use crate::state::digest;

pub(super) const OWNER_LABEL: &str = "swarm.owner";
pub(super) const BOT_LABEL: &str = "swarm.bot";
pub(super) const FINGERPRINT_LABEL: &str = "swarm.config";
/// Docker itself lists a container's ports only some time after it has taken them.
pub(super) const PORTS_LABEL: &str = "swarm.ports";
/// What a container on a bridge calls the machine that runs it.
pub(super) const DOCKER_HOST: &str = "host.docker.internal";

#[derive(Default, Serialize)]
pub(super) struct Container {
    pub name: String,
    /// The bot that it belongs to and goes with.
    pub bot: Option<BotName>,
    pub image: String,
    pub user: String,
    pub command: Vec<String>,
    /// Shown by `docker inspect`, so never a secret.
    pub environment: BTreeMap<String, String>,
    pub network: Network,
    /// Ports inside, and where the host offers each.
    pub published: Vec<(u16, SocketAddr)>,
    pub mounts: Vec<Mount>,
    /// Writable folders that live in memory.
    pub scratch: Vec<String>,
    pub limits: Option<Limits>,
    /// Digests of what it reads only as it starts. A change in one replaces the container.
    pub inputs: Vec<String>,
    /// The fingerprint of the container whose place this one takes, to show in place of its own.
    pub borrowed_fingerprint: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
pub(super) enum Network {
    #[default]
    None,
    Bridge,
    Host,
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct Limits {
    pub memory_bytes: i64,
    pub nano_cpus: i64,
    pub processes: i64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    ReadOnly,
    Writable,
}

impl Container {
    pub fn fingerprint(&self) -> String {
        self.borrowed_fingerprint.clone().unwrap_or_else(|| digest(self))
    }

    pub fn mount_volume(&mut self, volume: &str, target: &str, mode: Mode) {
        self.mount(MountType::VOLUME, volume.into(), target.into(), mode);
    }

    /// Mounts a file or a folder of the host's.
    pub fn bind(&mut self, source: &Path, target: impl AsRef<Path>, mode: Mode) -> Result<()> {
        // A mount stays with the file that it found, even once another has taken its name.
        let found = source.metadata().map_err(Error::at(source))?;
        let written = found.is_file().then(|| (found.mtime(), found.mtime_nsec()));
        self.inputs.push(format!("{} {written:?}", found.ino()));
        let [source, target] = [source, target.as_ref()].map(|path| path.display().to_string());
        self.mount(MountType::BIND, source, target, mode);
        Ok(())
    }

    fn mount(&mut self, kind: MountType, source: String, target: String, mode: Mode) {
        self.mounts.push(Mount {
            typ: Some(kind),
            source: Some(source),
            target: Some(target),
            read_only: Some(mode == Mode::ReadOnly),
            // Docker would leave a file system that is mounted below the folder writable.
            bind_options: (kind == MountType::BIND && mode == Mode::ReadOnly)
                .then(|| MountBindOptions { non_recursive: Some(true), ..Default::default() }),
            ..Mount::default()
        });
    }

    pub fn to_request(&self, owner: &str) -> ContainerCreateBody {
        let mut labels = labels(owner, self.bot.as_ref());
        labels.insert(FINGERPRINT_LABEL.into(), self.fingerprint());
        labels.insert(
            PORTS_LABEL.into(),
            self.published.iter().map(|(_, on_host)| on_host.port()).join(" "),
        );
        let environment = self.environment.iter().map(|(name, value)| format!("{name}={value}"));
        ContainerCreateBody {
            image: Some(self.image.clone()),
            hostname: (self.network == Network::None).then(|| self.name.clone()),
            user: Some(self.user.clone()),
            entrypoint: Some(self.command.clone()),
            env: Some(environment.collect()),
            exposed_ports: Some(self.bindings().into_keys().collect()),
            labels: Some(labels),
            host_config: Some(self.host_config()),
            ..ContainerCreateBody::default()
        }
    }

    fn bindings(&self) -> HashMap<String, Option<Vec<PortBinding>>> {
        let binding = |(port, on_host): &(u16, SocketAddr)| {
            let host_ip = Some(on_host.ip().to_string());
            let host_port = Some(on_host.port().to_string());
            (format!("{port}/tcp"), PortBinding { host_ip, host_port })
        };
        let by_port = self.published.iter().map(binding).into_group_map();
        by_port.into_iter().map(|(port, bindings)| (port, Some(bindings))).collect()
    }

    fn host_config(&self) -> HostConfig {
        let network = match self.network {
            Network::None => "none",
            Network::Bridge => "bridge",
            Network::Host => "host",
        };
        let in_memory = |folder: &String| (folder.clone(), "exec,mode=1777,size=1g".into());
        HostConfig {
            cap_drop: Some(vec!["ALL".into()]),
            security_opt: Some(vec!["no-new-privileges".into()]),
            readonly_rootfs: Some(true),
            init: Some(true),
            network_mode: Some(network.into()),
            port_bindings: Some(self.bindings()),
            extra_hosts: (self.network == Network::Bridge)
                .then(|| vec![format!("{DOCKER_HOST}:host-gateway")]),
            mounts: Some(self.mounts.clone()),
            tmpfs: Some(self.scratch.iter().map(in_memory).collect()),
            memory: self.limits.map(|limits| limits.memory_bytes),
            memory_swap: self.limits.map(|limits| limits.memory_bytes),
            nano_cpus: self.limits.map(|limits| limits.nano_cpus),
            pids_limit: self.limits.map(|limits| limits.processes),
            restart_policy: Some(RestartPolicy {
                name: Some(RestartPolicyNameEnum::UNLESS_STOPPED),
                maximum_retry_count: None,
            }),
            log_config: Some(HostConfigLogConfig { typ: Some("local".into()), config: None }),
            ..HostConfig::default()
        }
    }
}

pub(super) fn labels(owner: &str, bot: Option<&BotName>) -> HashMap<String, String> {
    let bot = bot.map(|bot| (BOT_LABEL.into(), bot.to_string()));
    [(OWNER_LABEL.into(), owner.into())].into_iter().chain(bot).collect()
}

pub(super) fn words<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(String::from).into()
}

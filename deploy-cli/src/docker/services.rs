//! The two containers that run swarm itself: the egress gateway and the collector.
//!
//! They run as the host's user, and see the host's files at their own paths.

use std::fs::DirBuilder;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use itertools::Itertools;
use swarm_gateway::{Address, Authority, Config, Model, Proxies, Route};

use super::Docker;
use super::container::{Container, DOCKER_HOST, Mode, Network, words};
use super::sandbox::{SOCKET, Volume};
use crate::bot::Bot;
use crate::error::{Error, Result};
use crate::files::{self, Readers};
use crate::name::BotName;
use crate::state::Item;
use crate::{address, reach};

pub(super) const GATEWAY: &str = "swarm-gateway";
pub(super) const COLLECTOR: &str = "swarm-otel";
pub(super) const BINARY: &str = "/usr/local/bin/swarm";
pub(super) const INGEST_PORT: u16 = 4318;
pub(super) const UI_PORT: u16 = 4320;

impl Docker<'_> {
    pub(super) fn gateway_name(&self) -> String {
        format!("{}{GATEWAY}", self.setup.settings.sandbox_prefix)
    }

    pub(super) fn collector_name(&self) -> String {
        format!("{}{COLLECTOR}", self.setup.settings.sandbox_prefix)
    }

    /// Where the host offers the collector's ports for spans and for the operator.
    pub(super) fn collector_addresses(&self) -> [SocketAddr; 2] {
        let settings = &self.setup.settings;
        [settings.otlp_port, settings.ui_port].map(|port| (Ipv4Addr::LOCALHOST, port).into())
    }

    fn gateway_file(&self, name: &str) -> PathBuf {
        self.state.gateway_folder().join(name)
    }

    /// The certificate of the deployment's own authority, which is made on first use.
    pub(super) fn authority_pem(&self) -> Result<String> {
        let certificate = self.gateway_file("ca.pem");
        if !certificate.exists() {
            let authority = Authority::generate().map_err(Error::trying("make a certificate"))?;
            files::write(&self.gateway_file("ca.key"), &authority.key_pem, Readers::Owner)?;
            files::write(&certificate, &authority.certificate_pem, Readers::Owner)?;
        }
        files::require(&certificate)
    }

    /// Writes the gateway's files. A running gateway obeys them from its next request.
    pub(super) fn write_gateway_files(&self, team: &[Bot]) -> Result<()> {
        let settings = &self.setup.settings;
        let host = if self.engine.is_virtual { DOCKER_HOST } else { "127.0.0.1" };
        let route = |port, to| Route { host: address::HOST.into(), port, to: Address::Tcp(to) };
        let mut routes = vec![route(None, host.into())];
        if !self.engine.is_virtual {
            let forwarder = |port| route(Some(port), self.setup.api_address(port).to_string());
            routes.extend(team.iter().map(|bot| forwarder(bot.api_port)));
        }
        team.iter().try_for_each(|bot| self.apply_policy(bot, team))?;
        let entry = |bot: &Bot| (bot.name.to_string(), self.gateway_entry(bot, team));
        let config = Config {
            ca_certificate: self.gateway_file("ca.pem"),
            ca_key: self.gateway_file("ca.key"),
            collector: format!("http://{host}:{}", settings.otlp_port)
                .parse()
                .ok()
                .filter(|_| settings.tracing),
            control_folder: Some(self.state.control_folder().0),
            proxies: self.proxies(self.engine.is_virtual),
            limits: settings.limits.to_enforce(),
            prices: self.setup.prices.clone(),
            routes,
            bots: team.iter().map(entry).collect(),
            ..Config::default()
        };
        files::write(&self.gateway_file("gateway.toml"), config.to_toml(), Readers::Owner)
    }

    /// The host's proxies. To a container on a bridge, one on loopback has another name.
    fn proxies(&self, is_on_bridge: bool) -> Proxies {
        let Proxies { http, https, no_proxy } = &self.setup.proxies;
        let seen = |url: &String| if is_on_bridge { from_bridge(url) } else { url.clone() };
        Proxies {
            http: seen(http),
            https: seen(https),
            no_proxy: format!("{no_proxy},{DOCKER_HOST}"),
        }
    }

    /// Puts a bot's policy in force, from its next request.
    pub(crate) fn apply_policy(&self, bot: &Bot, team: &[Bot]) -> Result<()> {
        let dependencies = reach::dependencies(self.setup, self.state, bot, team);
        self.state.write(
            &bot.name,
            Item::Policy,
            &reach::full_policy(bot, &dependencies)?.to_yaml(),
        )
    }

    fn gateway_entry(&self, bot: &Bot, team: &[Bot]) -> swarm_gateway::Bot {
        let dependencies = reach::dependencies(self.setup, self.state, bot, team);
        let token = self.state.path(&bot.name, Item::IngestToken);
        let named = bot.extras.secrets.iter().map(|secret| secret.injection.clone());
        swarm_gateway::Bot {
            listen: Address::Unix(Path::new(&socket_folder(&bot.name)).join(SOCKET)),
            policy: self.state.path(&bot.name, Item::Policy),
            policy_hint: Some(format!("policies/{}.yaml", bot.name)),
            ingest_token: self.setup.settings.tracing.then_some(token),
            api: Some(reach::handoff_url(bot)),
            model: Some(Model { url: reach::inference_url(bot), name: bot.endpoint.model.clone() }),
            secrets: dependencies
                .into_iter()
                .map(|dependency| dependency.key)
                .chain(named)
                .collect(),
        }
    }

    pub(super) fn gateway(&self, team: &[Bot], image: &str) -> Result<Container> {
        let config = self.gateway_file("gateway.toml").display().to_string();
        let mut container = Container {
            name: self.gateway_name(),
            command: words([BINARY, "gateway", "--config", &config]),
            // From a bridge on Linux, a model that listens on loopback is out of reach.
            network: if self.engine.is_virtual { Network::Bridge } else { Network::Host },
            ..self.service(image)?
        };
        let control = self.state.control_folder().0;
        fs::create_dir_all(&control).map_err(Error::at(&control))?;
        container.bind(&control, &control, Mode::Writable)?;
        for folder in [self.state.gateway_folder(), self.state.keys_folder()] {
            container.bind(&folder, &folder, Mode::ReadOnly)?;
        }
        for Bot { name, .. } in team {
            let volume = self.volume(name, Volume::Egress);
            container.mount_volume(&volume, &socket_folder(name), Mode::Writable);
        }
        Ok(container)
    }

    pub(super) fn collector(&self, image: &str) -> Result<Container> {
        self.collector_listening(image, vec![format!("--http=0.0.0.0:{INGEST_PORT}")])
    }

    /// `spans` are the flags that say where it takes them.
    pub(super) fn collector_listening(&self, image: &str, spans: Vec<String>) -> Result<Container> {
        let [ingest, ui] = self.collector_addresses();
        let store = &self.setup.store;
        let mut container = Container {
            name: self.collector_name(),
            command: words([
                BINARY,
                "collect",
                &format!("--data={}", store.display()),
                "--grpc=off",
                &format!("--ui=0.0.0.0:{UI_PORT}"),
                &format!("--advertise=http://{ui}"),
            ]),
            // Never the host's network: on loopback, the collector would ask bots for no token.
            network: Network::Bridge,
            published: [(INGEST_PORT, ingest), (UI_PORT, ui)].into(),
            ..self.service(image)?
        };
        container.command.extend(spans);
        let on_bridge = self.bridge.map(|bridge| (INGEST_PORT, (bridge, ingest.port()).into()));
        container.published.extend(on_bridge);
        // Docker would make it, but as root.
        DirBuilder::new().recursive(true).mode(0o700).create(store).map_err(Error::at(store))?;
        container.bind(store, store, Mode::Writable)?;
        self.pass_collector_settings(&mut container)?;
        Ok(container)
    }

    pub(super) fn check_collector_settings(&self) -> Result<()> {
        let wants_tls = self.setup.collector.keys().any(|name| name.starts_with("SWARM_TLS_"));
        if wants_tls && self.setup.settings.tracing { Err(Error::TlsNotServed) } else { Ok(()) }
    }

    /// The settings go in a file, since some of them are keys.
    fn pass_collector_settings(&self, container: &mut Container) -> Result<()> {
        let mut settings = self.setup.collector.clone();
        // So that the collector masks that key.
        let key = &self.setup.inference_key;
        settings.insert("INFERENCE_KEY_FILE".into(), key.display().to_string());
        settings.extend(self.collector_proxies().map(|(name, value)| (name.into(), value)));
        let named = settings.values().flat_map(|value| value.split(',')).map(Path::new);
        for file in named.filter(|path| path.is_absolute() && path.is_file()).unique() {
            container.bind(file, file, Mode::ReadOnly)?;
        }
        let shared = settings.get("SWARM_STORE").and_then(|url| url.parse::<url::Url>().ok());
        if let Some(url) = shared.filter(|url| url.scheme() == "file")
            && let Ok(folder) = url.to_file_path()
        {
            container.bind(&folder, &folder, Mode::Writable)?;
        }
        let line = |(name, value): (&String, &String)| {
            files::setting_line(name, &from_bridge(value)) + "\n"
        };
        let path = self.collector_settings_file();
        files::write(&path, settings.iter().map(line).collect::<String>(), Readers::Owner)?;
        container.environment.insert("SWARM_ENV".into(), path.display().to_string());
        container.bind(&path, &path, Mode::ReadOnly)
    }

    fn collector_proxies(&self) -> [(&'static str, String); 3] {
        let Proxies { http, https, no_proxy } = self.proxies(true);
        [("HTTP_PROXY", http), ("HTTPS_PROXY", https), ("NO_PROXY", no_proxy)]
    }

    /// Asks for a URL from a container like the collector's, which reaches less than the host does.
    /// Returns why there was no answer.
    pub(crate) async fn failure_to_reach(&self, url: &str) -> Result<Option<String>> {
        let no_image = || Error::NoImage(self.setup.settings.images.base_image.clone());
        let mut container = Container {
            image: self.image_for_trials().await?.ok_or_else(no_image)?,
            user: host_user(),
            command: words([BINARY, "reach", &from_bridge(url)]),
            network: Network::Bridge,
            ..Container::default()
        };
        // Not the deployment's own files, since a change to one would replace its collector.
        let folder = tempfile::tempdir().map_err(Error::trying("make a folder"))?;
        let proxies = self.collector_proxies().map(|(name, url)| files::setting_line(name, &url));
        let contents = [("SWARM_ENV", proxies.join("\n")), ("SSL_CERT_FILE", host_roots_pem())];
        for (variable, content) in contents {
            let (file, inside) = (folder.path().join(variable), format!("/run/{variable}"));
            files::write(&file, content, Readers::Owner)?;
            container.bind(&file, &inside, Mode::ReadOnly)?;
            container.environment.insert(variable.into(), inside);
        }
        self.mount_binary(&mut container)?;
        self.engine.failure_of(&container).await
    }

    pub(super) fn collector_settings_file(&self) -> PathBuf {
        self.state.folder.join("collector.env")
    }

    pub(super) fn roots_file(&self) -> PathBuf {
        self.state.folder.join("roots.pem")
    }

    fn service(&self, image: &str) -> Result<Container> {
        let mut container = Container {
            image: image.into(),
            user: host_user(),
            environment: [("SSL_CERT_FILE".into(), self.roots_file().display().to_string())].into(),
            scratch: words(["/tmp"]),
            ..Container::default()
        };
        container.bind(&self.roots_file(), self.roots_file(), Mode::ReadOnly)?;
        self.mount_binary(&mut container)?;
        Ok(container)
    }

    /// Gives a container this very program, unless the user has an image that holds swarm.
    pub(super) fn mount_binary(&self, container: &mut Container) -> Result<()> {
        if self.setup.settings.images.swarm_image.is_some() {
            return Ok(());
        }
        let binary = env::current_exe().and_then(fs::canonicalize);
        container.bind(&binary.map_err(Error::trying("find swarm"))?, BINARY, Mode::ReadOnly)
    }
}

fn host_user() -> String {
    format!("{}:{}", rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw())
}

/// A setting as a container on a bridge needs it: a URL on loopback is given the host's name.
fn from_bridge(value: &str) -> String {
    let url = value.parse().ok().filter(address::is_loopback);
    url.map_or(value.into(), |url| address::from_container(&url, DOCKER_HOST).into())
}

fn socket_folder(bot: &BotName) -> String {
    format!("/run/swarm/{bot}")
}

/// The authorities that the host trusts, so that a company's own works in the containers too.
pub(super) fn host_roots_pem() -> String {
    let encode = |certificate: &[u8]| {
        // 48 bytes make one line of 64 characters.
        let lines = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line)).join("\n");
        format!("-----BEGIN CERTIFICATE-----\n{lines}\n-----END CERTIFICATE-----\n")
    };
    rustls_native_certs::load_native_certs().certs.iter().map(|it| encode(it)).sorted().collect()
}

//! A bot's two containers: its sandbox, which has no network, and the forwarder to its API.

use std::path::Path;

use super::Docker;
use super::container::{Container, Limits, Mode, Network, words};
use crate::bot::Bot;
use crate::error::{Error, Result};
use crate::files::{self, Readers};
use crate::kit;
use crate::kit::Fit;
use crate::name::BotName;
use crate::state::{Item, digest};

const HOME: &str = "/sandbox";
/// Where a bot sees the host's folders that it was given.
const DATA: &str = "/data";
const SANDBOX_ID: &str = "2000";
const MAX_PROCESSES: i64 = 1024;
const PROXY: &str = "127.0.0.1:3128";
const INGRESS_FOLDER: &str = "/run/swarm/in";
const EGRESS_FOLDER: &str = "/run/swarm/out";
pub(super) const SOCKET: &str = "socket";
/// A writable mount there would hide what the bot runs on.
const SYSTEM_FOLDERS: [&str; 7] = ["/bin", "/etc", "/lib", "/opt", "/run", "/sys", "/usr"];
/// Small and in memory, so that a bot can store nothing in it.
const SOCKET_VOLUME: [(&str, &str); 3] =
    [("type", "tmpfs"), ("device", "tmpfs"), ("o", "size=64k,nr_inodes=16,mode=1777")];

/// A bot's volumes. The last two each hold a socket, and only its listener can write to one.
#[derive(Clone, Copy)]
pub(super) enum Volume {
    Home,
    Ingress,
    Egress,
}

impl Docker<'_> {
    pub(super) fn volume(&self, bot: &BotName, volume: Volume) -> String {
        let purpose = match volume {
            Volume::Home => "home",
            Volume::Ingress => "in",
            Volume::Egress => "out",
        };
        format!("swarm-{}-{bot}-{purpose}", &digest(&self.engine.owner)[..8])
    }

    pub(super) async fn ensure_volumes(&self, bot: &BotName) -> Result<()> {
        self.engine.ensure_volume(&self.volume(bot, Volume::Home), bot, &[]).await?;
        for socket in [Volume::Ingress, Volume::Egress] {
            self.engine.ensure_volume(&self.volume(bot, socket), bot, &SOCKET_VOLUME).await?;
        }
        Ok(())
    }

    pub(super) fn write_kit(&self, bot: &Bot, team: &[Bot], trusted_pem: &str) -> Result<()> {
        let folder = self.state.path(&bot.name, Item::Kit);
        let mut kit = kit::read_at_start(self.setup, bot, Fit::Docker);
        kit.extend(kit::read_each_turn(self.setup, bot, team, Fit::Docker));
        kit.push(("trusted.pem", trusted_pem.into()));
        kit.iter()
            .try_for_each(|(name, text)| files::write(&folder.join(name), text, Readers::Anyone))
    }

    pub(super) fn sandbox(&self, bot: &Bot, image: &str) -> Result<Container> {
        let settings = &self.setup.settings;
        let mut container = Container {
            name: bot.sandbox.clone(),
            user: user(bot),
            command: words([
                "python",
                &format!("{}/launch.py", kit::FOLDER),
                PROXY,
                &egress_socket(),
                &format!("{INGRESS_FOLDER}/{SOCKET}"),
                &format!("127.0.0.1:{}", kit::API_PORT),
            ]),
            environment: environment().collect(),
            scratch: scratch_folders(bot)?,
            limits: Some(Limits {
                memory_bytes: i64::try_from(settings.sandbox_memory.0).unwrap_or(i64::MAX),
                // Docker refuses a limit above what it has.
                nano_cpus: (settings.sandbox_cpu.min(self.engine.cores) * 1e9) as i64,
                processes: MAX_PROCESSES,
            }),
            ..self.with_kit(bot, image)?
        };
        container.inputs.push(digest(&kit::read_at_start(self.setup, bot, Fit::Docker)));
        container.mount_volume(&self.volume(&bot.name, Volume::Home), HOME, Mode::Writable);
        container.mount_volume(
            &self.volume(&bot.name, Volume::Ingress),
            INGRESS_FOLDER,
            Mode::Writable,
        );
        container.mount_volume(
            &self.volume(&bot.name, Volume::Egress),
            EGRESS_FOLDER,
            Mode::ReadOnly,
        );
        for (name, folder) in &bot.extras.folders {
            container.bind(folder, Path::new(DATA).join(name), Mode::ReadOnly)?;
        }
        Ok(container)
    }

    /// Offers the bot's API on the host. Connections only ever go inwards.
    pub(super) fn forwarder(&self, bot: &Bot, image: &str) -> Result<Container> {
        let mut container = Container {
            name: forwarder_name(bot),
            user: "65534:65534".into(),
            command: words([
                "python",
                &format!("{}/forward.py", kit::FOLDER),
                &format!("0.0.0.0:{}", kit::API_PORT),
                &format!("{INGRESS_FOLDER}/{SOCKET}"),
            ]),
            network: Network::Bridge,
            published: [(kit::API_PORT, self.setup.api_address(bot.api_port))].into(),
            ..self.with_kit(bot, image)?
        };
        container.mount_volume(
            &self.volume(&bot.name, Volume::Ingress),
            INGRESS_FOLDER,
            Mode::ReadOnly,
        );
        Ok(container)
    }

    fn with_kit(&self, bot: &Bot, image: &str) -> Result<Container> {
        let mut container =
            Container { bot: Some(bot.name.clone()), image: image.into(), ..Container::default() };
        container.bind(&self.state.path(&bot.name, Item::Kit), kit::FOLDER, Mode::ReadOnly)?;
        Ok(container)
    }
}

/// No bot's name has a dot in it, so this is never a sandbox's.
pub(super) fn forwarder_name(bot: &Bot) -> String {
    format!("{}.api", bot.sandbox)
}

/// The gateway's socket, as a sandbox sees it.
pub(super) fn egress_socket() -> String {
    format!("{EGRESS_FOLDER}/{SOCKET}")
}

/// Sends every well-known client through the gateway, and has it trust the gateway's authority.
fn environment() -> impl Iterator<Item = (String, String)> {
    let (proxy, trusted) = (format!("http://{PROXY}"), format!("{}/trusted.pem", kit::FOLDER));
    let groups: [(&[&str], String); 3] = [
        (&["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"], proxy),
        (&["NO_PROXY", "no_proxy"], "localhost,127.0.0.1".into()),
        (&["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"], trusted),
    ];
    groups
        .into_iter()
        .flat_map(|(names, value)| names.iter().map(move |name| (name.to_string(), value.clone())))
}

fn user(bot: &Bot) -> String {
    let id =
        |name: Option<&str>| name.filter(|it| *it != "sandbox").unwrap_or(SANDBOX_ID).to_owned();
    let process = bot.policy.process();
    let user = id(process.and_then(|process| process.run_as_user.as_deref()));
    let group = id(process.and_then(|process| process.run_as_group.as_deref()));
    format!("{user}:{group}")
}

/// The folders besides its home that the policy lets a bot write. All else is read-only.
pub(super) fn scratch_folders(bot: &Bot) -> Result<Vec<String>> {
    let refuse = |what: String| Err(Error::Unenforceable { bot: bot.name.clone(), what });
    if bot.policy.requires_landlock() {
        return refuse("require Landlock".into());
    }
    let Some(filesystem) = bot.policy.filesystem() else { return Ok(vec!["/tmp".into()]) };
    let is_within = |path: &str, folders: &[&str]| {
        folders.iter().any(|folder| Path::new(path).starts_with(folder))
    };
    let writable = &filesystem.read_write;
    let has_home = writable.iter().any(|path| is_within(HOME, &[path]));
    if !has_home && filesystem.include_workdir != Some(true) {
        return refuse(format!("leave out {HOME} from read_write"));
    }
    if let Some(path) = writable.iter().find(|path| is_within(path, &SYSTEM_FOLDERS)) {
        return refuse(format!("make {path} writable"));
    }
    // Docker provides these itself.
    Ok(writable.iter().filter(|path| !is_within(path, &[HOME, "/dev", "/proc"])).cloned().collect())
}

//! Runs bots on a plain Docker engine.
//!
//! ```text
//! host ─ port ─▶ forwarder ─ socket ─▶ sandbox ─ socket ─▶ gateway ─▶ model, listed hosts,
//!                               (no network)                     teammates' ports, collector
//! ```

mod adopt;
mod container;
mod engine;
mod image;
mod image_setup;
mod sandbox;
mod services;

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr, TcpListener};

use futures::Stream;
use futures::future::try_join_all;

use self::container::Container;
use self::engine::{Engine, Existing};
use self::image_setup::ImageIds;
use crate::api::LOCAL;
use crate::bot::Bot;
use crate::error::{Error, Result};
use crate::name::BotName;
use crate::output::Output;
use crate::phase::Phase;
use crate::progress::{Progress, Reporter};
use crate::settings::Setup;
use crate::state::{Item, State};
use crate::{busy, files, traces};

pub(crate) struct Docker<'a> {
    engine: Engine,
    setup: &'a Setup,
    state: &'a State,
    report: &'a Reporter,
    /// Where the collector takes spans, besides loopback.
    bridge: Option<IpAddr>,
}

impl<'a> Docker<'a> {
    pub(crate) async fn connect(
        setup: &'a Setup,
        state: &'a State,
        report: &'a Reporter,
    ) -> Result<Self> {
        // A deployment with no owner token yet owns nothing, and no container has this label.
        let owner = state.owner()?.unwrap_or_else(|| "nobody".into());
        Ok(Self { engine: Engine::connect(owner).await?, setup, state, report, bridge: None })
    }

    pub(crate) fn is_virtual(&self) -> bool {
        self.engine.is_virtual
    }

    pub(crate) fn take_spans_at(&mut self, address: IpAddr) {
        self.bridge = Some(address).filter(|address| !address.is_loopback());
    }

    /// For a runtime with sandboxes of its own: builds the bots' image, and returns its name.
    pub(crate) async fn ensure_bot_image(&self) -> Result<String> {
        self.ensure_images(&services::host_roots_pem()).await?;
        Ok(image::name(&self.setup.settings.images))
    }

    pub(crate) fn describe(&self) -> String {
        format!("Docker {}", self.engine.version)
    }

    /// Finds whatever would stop this team from running, before anything is changed.
    pub(crate) async fn check(&self, team: &[Bot]) -> Result<()> {
        if !cfg!(target_os = "linux") && self.setup.settings.images.swarm_image.is_none() {
            return Err(Error::BinaryDoesNotRun("it was not built for Linux".into()));
        }
        self.check_collector_settings()?;
        for bot in team {
            sandbox::scratch_folders(bot)?;
            if [services::GATEWAY, services::COLLECTOR].iter().any(|it| bot.sandbox.ends_with(it)) {
                return Err(Error::ReservedName(bot.name.to_string()));
            }
        }
        let (ours, foreign): (Vec<_>, Vec<_>) =
            self.engine.containers().await?.into_iter().partition(|found| found.is_ours);
        let names = self.container_names(team);
        if let Some(found) = foreign.into_iter().find(|found| names.contains(&found.name)) {
            return Err(Error::ForeignContainer(found.name));
        }
        self.check_ports(team, &ours.into_iter().flat_map(|it| it.published).collect::<Vec<_>>())
    }

    /// The host's ports that the team needs, each with the setting that chooses it.
    fn ports(&self, team: &[Bot]) -> impl Iterator<Item = (SocketAddr, String)> {
        let apis = team.iter().map(|bot| {
            let file = self.state.path(&bot.name, Item::Port);
            (self.setup.api_address(bot.api_port), format!("the port in {}", file.display()))
        });
        let settings = ["OTLP_PORT", "UI_PORT"].map(String::from);
        let collector = self.collector_addresses().into_iter().zip(settings);
        apis.chain(collector.filter(|_| self.setup.settings.tracing))
    }

    fn check_ports(&self, team: &[Bot], already_ours: &[u16]) -> Result<()> {
        let new = self.ports(team).filter(|(address, _)| !already_ours.contains(&address.port()));
        let listeners = new.map(|(address, setting)| {
            let taken = |problem| Error::Port { address, problem, setting };
            TcpListener::bind(address).map_err(|error| taken(error.kind()))
        });
        // Held together, so that two settings that name one port are caught too.
        listeners.collect::<Result<Vec<_>>>().map(drop)
    }

    /// Rewords Docker's complaint that a stopped container's port has since been taken.
    fn blame_port(&self, team: &[Bot], error: Error) -> Error {
        let Error::Docker(complaint) = &error else { return error };
        let is_named = |address: &SocketAddr| complaint.to_string().contains(&address.to_string());
        let port = self.ports(team).find(|(address, _)| is_named(address));
        let problem = ErrorKind::AddrInUse;
        port.map_or(error, |(address, setting)| Error::Port { address, problem, setting })
    }

    fn container_names(&self, team: &[Bot]) -> Vec<String> {
        let bots = team.iter().flat_map(|bot| [bot.sandbox.clone(), sandbox::forwarder_name(bot)]);
        let gateway = (!team.is_empty()).then(|| self.gateway_name());
        let collector = self.setup.settings.tracing.then(|| self.collector_name());
        bots.chain(gateway).chain(collector).collect()
    }

    /// Leaves this team and its services running, and none of our other containers.
    pub(crate) async fn converge(&self, team: &[Bot]) -> Result<()> {
        let images = self.prepare(team).await?;
        let mut wanted = Vec::new();
        for bot in team {
            wanted.extend((!bot.is_stopped).then(|| self.sandbox(bot, &images.bot)).transpose()?);
            wanted.push(self.forwarder(bot, &images.bot)?);
        }
        if !team.is_empty() {
            wanted.push(self.gateway(team, &images.service)?);
        }
        self.let_finish_before(&wanted, team).await?;
        self.write_team_files(team)?;
        let names = self.container_names(team);
        self.remove_where(|found| !names.contains(&found.name)).await?;
        tokio::try_join!(
            try_join_all(wanted.iter().map(|container| self.ensure(container))),
            self.ensure_collector(&images.service),
        )
        .map_err(|error| self.blame_port(team, error))?;
        self.wait_for_gateway(team).await
    }

    /// Waits for the whole team, since a bot that stays may be waiting for one that is replaced.
    async fn let_finish_before(&self, wanted: &[Container], team: &[Bot]) -> Result<()> {
        for container in wanted {
            if self.engine.would_interrupt(container).await? {
                return busy::let_finish(self.setup, team, self.report).await;
            }
        }
        Ok(())
    }

    /// Removes these bots with their files, and tells those that stay. None of them is restarted.
    pub(crate) async fn remove(&self, leaving: &BTreeSet<BotName>, staying: &[Bot]) -> Result<()> {
        // The gateway holds a volume of each bot's, so it goes or is replaced before they do.
        if staying.is_empty() {
            self.remove_bots(leaving).await?;
            self.remove_where(|found| found.name.ends_with(services::GATEWAY)).await?;
        } else {
            let images = self.prepare(staying).await?;
            let gateway = self.gateway(staying, &images.service)?;
            // First, since a bot that stays may be waiting for one that leaves.
            self.let_finish_before(std::slice::from_ref(&gateway), staying).await?;
            self.remove_bots(leaving).await?;
            self.write_team_files(staying)?;
            self.ensure(&gateway).await?;
            self.wait_for_gateway(staying).await?;
        }
        try_join_all(leaving.iter().map(|bot| self.engine.remove_volumes(bot))).await.map(drop)
    }

    /// The collector is told at once, or it would take their silence for an outage.
    async fn remove_bots(&self, leaving: &BTreeSet<BotName>) -> Result<()> {
        let is_leaving = |bot: &String| leaving.iter().any(|name| name.as_str() == bot);
        self.remove_where(|found| found.bot.as_ref().is_some_and(is_leaving)).await?;
        leaving.iter().try_for_each(|bot| traces::note_stopped(self.setup, bot))
    }

    /// Removes the collector, and whatever else of ours is left.
    pub(crate) async fn remove_services(&self) -> Result<()> {
        self.remove_where(|_| true).await?;
        files::remove(&self.collector_settings_file())
    }

    async fn remove_where(&self, select: impl Fn(&Existing) -> bool) -> Result<()> {
        let removed = self.engine.remove_where(select).await?;
        let had_store = removed.iter().any(|name| name.ends_with(services::COLLECTOR));
        // A collector that was killed had no chance to say that it is gone.
        if had_store { Ok(swarm_server::withdraw(&self.setup.store)?) } else { Ok(()) }
    }

    /// Makes the images, folders and volumes that the containers need. No running bot sees a change.
    async fn prepare(&self, team: &[Bot]) -> Result<ImageIds> {
        let images = self.ensure_images(&services::host_roots_pem()).await?;
        let kits = team.iter().map(|bot| self.state.path(&bot.name, Item::Kit));
        for folder in kits.chain([self.state.gateway_folder()]) {
            std::fs::create_dir_all(&folder).map_err(Error::at(&folder))?;
        }
        try_join_all(team.iter().map(|bot| self.ensure_volumes(&bot.name))).await?;
        Ok(images)
    }

    /// Running bots read these at once, so they are written only when the change is about to be made.
    fn write_team_files(&self, team: &[Bot]) -> Result<()> {
        let trusted = self.authority_pem()? + &files::require(&self.roots_file())?;
        team.iter().try_for_each(|bot| self.write_kit(bot, team, &trusted))?;
        self.write_gateway_files(team)
    }

    async fn ensure(&self, container: &Container) -> Result<()> {
        if let Some(action) = self.engine.ensure(container).await? {
            (self.report)(Progress::Step(&format!("{action} {}", container.name)));
        }
        Ok(())
    }

    async fn ensure_collector(&self, image: &str) -> Result<()> {
        if !self.setup.settings.tracing {
            return Ok(());
        }
        self.ensure(&self.collector(image)?).await?;
        self.engine.wait(&self.collector_name(), async || self.collector_answers().await).await
    }

    pub(crate) async fn collector_answers(&self) -> bool {
        let [_, ui] = self.collector_addresses();
        let answer = LOCAL.get(format!("http://{ui}/health")).send().await;
        answer.is_ok_and(|answer| answer.status().is_success())
    }

    /// The gateway's sockets are in Docker's volumes, so only a running bot can tell that it listens.
    async fn wait_for_gateway(&self, team: &[Bot]) -> Result<()> {
        let Some(bot) = team.iter().rfind(|bot| !bot.is_stopped) else { return Ok(()) };
        let connect = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])";
        let listens = async || {
            let command = ["python", "-Sc", connect, &sandbox::egress_socket()];
            self.run(bot, &command, &[], 1 << 20).await.map_or(true, |output| output.succeeded)
        };
        self.engine.wait(&self.gateway_name(), listens).await
    }

    pub(crate) async fn phase(&self, sandbox: &str) -> Result<Phase> {
        self.engine.phase(sandbox).await
    }

    pub(crate) async fn run(
        &self,
        bot: &Bot,
        command: &[&str],
        input: &[u8],
        max_bytes: usize,
    ) -> Result<Output> {
        self.engine.run(&bot.sandbox, command, input, max_bytes).await
    }

    pub(crate) async fn stop(&self, bot: &Bot) -> Result<()> {
        if self.phase(&bot.sandbox).await? != Phase::Missing {
            self.engine.api.stop_container(&bot.sandbox, None).await?;
        }
        Ok(())
    }

    pub(crate) async fn restart(&self, bot: &Bot) -> Result<()> {
        if self.phase(&bot.sandbox).await? == Phase::Missing {
            return Err(Error::NoAnswer {
                bot: bot.name.clone(),
                problem: "its sandbox is gone".into(),
            });
        }
        Ok(self.engine.api.restart_container(&bot.sandbox, None).await?)
    }

    pub(crate) fn logs(
        &self,
        sandbox: &str,
        lines: usize,
        follow: bool,
    ) -> impl Stream<Item = Result<String>> + use<> {
        self.engine.logs(sandbox, lines, follow)
    }
}

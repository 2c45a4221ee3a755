//! `swarm demo --bots`: two real Hermes bots on a scripted model, in a deployment of their own.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use swarm_deploy::{Fleet, Images, Key, Progress, RuntimeKind, ScriptedModel, Settings, Setup};
use swarm_server::Client;
use tokio::signal::unix::{SignalKind, signal};

use super::options::show;
use crate::commands::traces;
use crate::terminal::{self, Interrupt};

/// Far from the usual one, where a stopped bot may have a port that it will want again.
const API_PORT_BASE: u16 = 28477;
const REQUEST: &str = "Ask reviewer to sign off: Please sign off the quarterly report.";

/// Of the user's settings, the demo takes only those that say how to get its images.
#[derive(Parser)]
struct Borrowed {
    #[command(flatten)]
    images: Images,
}

pub async fn demo(once: bool) -> anyhow::Result<ExitCode> {
    let folder = tempfile::Builder::new().prefix("swarm-demo-").tempdir()?;
    let model = ScriptedModel::start().await?;
    let fleet = Fleet::open(setup(folder.path(), &model)?, Box::new(show))?;
    let interrupt = Interrupt::listen()?;
    // The containers would outlast a closed terminal, and even a reboot.
    let mut hangup = signal(SignalKind::hangup())?;
    let shown = tokio::select! {
        shown = perform(&fleet, once) => shown,
        () = interrupt.arrival() => Ok(()),
        _ = hangup.recv() => Ok(()),
    };
    show(Progress::Step("cleaning up"));
    shown.and(fleet.remove_all().await.map_err(Into::into)).map(|()| ExitCode::SUCCESS)
}

async fn perform(fleet: &Fleet, once: bool) -> anyhow::Result<()> {
    show(Progress::Step("starting two real Hermes bots, whose model is a script"));
    fleet.up().await?;
    let conversation = fleet.conversation(&"researcher".parse()?)?;
    show(Progress::Step(&format!("to researcher: {REQUEST}")));
    conversation.say(REQUEST).await?;
    let Setup { state, store, .. } = fleet.setup();
    let id = conversation.tree_with_handoff(fleet.setup(), &"reviewer".parse()?).await?;
    traces::draw(&Client::connect(&store.as_path().into()).await?.tree(&id, false).await?, false)?;
    if once {
        return Ok(());
    }
    let (state, store) = (state.display(), store.display());
    terminal::note(format_args!(
        "The bots keep running until you press Ctrl-C. In another terminal, try:\n  \
         swarm chat --state {state} researcher 'Ask reviewer: Run `uname -a`'\n  \
         swarm traces --data {store}\n  \
         swarm ui --data {store}"
    ));
    std::future::pending().await
}

fn setup(folder: &Path, model: &ScriptedModel) -> anyhow::Result<Setup> {
    // Both held at once, so that they differ.
    let free = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let (otlp, ui) = (free()?, free()?);
    let inference_key = folder.join("inference.key");
    Key::new(&model.key)?.save(&inference_key)?;
    let settings = Settings {
        bots: ["researcher".parse()?, "reviewer".parse()?].into(),
        inference_base_url: Some(model.base_url.clone()),
        inference_model: Some(ScriptedModel::NAME.into()),
        inference_vision: false,
        inference_context_length: 131_072,
        inference_max_tokens: 1024,
        runtime: Some(RuntimeKind::Docker),
        openshell_bin: Default::default(),
        bridge_ip: Ipv4Addr::LOCALHOST,
        sandbox_prefix: format!("demo{:04x}-", rand::random::<u16>()),
        sandbox_memory: bytesize::ByteSize::gib(1),
        sandbox_cpu: 2.0,
        host_api_addr: Ipv4Addr::LOCALHOST.into(),
        api_port_base: API_PORT_BASE,
        tracing: true,
        otlp_port: otlp.local_addr()?.port(),
        ui_port: ui.local_addr()?.port(),
        vss_base_url: Default::default(),
        vss_model: String::new(),
        limits: Default::default(),
        images: Borrowed::try_parse_from(["swarm"])?.images,
    };
    Ok(Setup {
        settings,
        settings_file: None,
        state: folder.join("state"),
        store: folder.join("store"),
        inputs: folder.into(),
        inference_key,
        host_hermes: None,
        per_bot: BTreeMap::new(),
        collector: BTreeMap::new(),
        proxies: Default::default(),
        prices: Default::default(),
        waits_for_busy_bots: false,
    })
}

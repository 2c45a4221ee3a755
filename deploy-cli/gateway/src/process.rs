//! The running gateway: a listener for each bot, kept in step with the files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::task::block_in_place;
use tokio_util::task::AbortOnDropHandle;

use crate::config::Address;
use crate::proxy::{self, Context};
use crate::reporter::Reporter;
use crate::settings::{Loader, Settings};
use crate::socket::Listener;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Further connections wait, so that one bot cannot use up the gateway's files.
const MAX_CONNECTIONS_PER_BOT: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {path}: {fault}")]
    File { path: PathBuf, fault: String },
    #[error("cannot listen for {bot} on {address}: {cause}")]
    Listen { bot: String, address: Address, cause: std::io::Error },
    #[error("cannot make a client for the collector")]
    Client(#[from] reqwest::Error),
}

/// Serves the bots of a configuration file until it is dropped. Needs a multi-threaded runtime.
///
/// Only a bad start is an error. After a bad change, the last good configuration stays.
pub async fn serve(config_file: &Path) -> Result<std::convert::Infallible, Error> {
    let mut loader = Loader::new(config_file)?;
    let (refresher, mut refreshes) = mpsc::channel(MAX_CONNECTIONS_PER_BOT);
    let client = reqwest::Client::builder().no_proxy().build()?;
    let mut gateway = Gateway { bots: BTreeMap::new(), refresher: Refresher(refresher), client };
    gateway.apply(loader.load()?).await?;
    loop {
        let mut waiting = Vec::new();
        let asked = refreshes.recv_many(&mut waiting, usize::MAX);
        let _ = tokio::time::timeout(POLL_INTERVAL, asked).await;
        let outcome = match block_in_place(|| loader.is_stale().then(|| loader.load())) {
            None => Ok(()),
            Some(Ok(settings)) => gateway.apply(settings).await,
            Some(Err(error)) => {
                tracing::error!("keeping the last good configuration: {error}");
                Ok(())
            }
        };
        if let Err(error) = outcome {
            tracing::error!("{error}");
        }
        drop(waiting);
    }
}

#[derive(Clone)]
pub struct Refresher(mpsc::Sender<oneshot::Sender<()>>);

impl Refresher {
    /// Returns once every change that was saved before the call is in force.
    pub async fn refresh(&self) {
        let (done, dropped) = oneshot::channel();
        let _ = self.0.send(done).await;
        let _ = dropped.await;
    }
}

struct Gateway {
    bots: BTreeMap<String, Served>,
    refresher: Refresher,
    client: reqwest::Client,
}

/// Dropping this closes the bot's listener and its connections.
struct Served {
    settings: watch::Sender<Arc<Settings>>,
    accepting: AbortOnDropHandle<()>,
}

impl Gateway {
    /// A bot whose address is taken does not hold up the others.
    async fn apply(&mut self, all: Vec<Settings>) -> Result<(), Error> {
        let is_gone = |name: &String, served: &mut Served| {
            !all.iter().any(|new| new.bot == *name && new.listen == served.settings.borrow().listen)
        };
        for (name, served) in Vec::from_iter(self.bots.extract_if(.., is_gone)) {
            // Wait for its address to be free, since another bot may be about to take it.
            served.accepting.abort();
            let _ = served.accepting.await;
            tracing::info!("no longer listening for {name}");
        }
        let mut outcome = Ok(());
        for settings in all {
            match self.bots.get(&settings.bot) {
                Some(served) => drop(served.settings.send_replace(settings.into())),
                None => outcome = outcome.and(self.start(settings).await),
            }
        }
        outcome.inspect(|()| tracing::info!(bots = self.bots.len(), "configuration applied"))
    }

    async fn start(&mut self, settings: Settings) -> Result<(), Error> {
        let (bot, address) = (settings.bot.clone(), settings.listen.clone());
        let (listener, bound) = match Listener::bind(&address).await {
            Ok(listening) => listening,
            Err(cause) => return Err(Error::Listen { bot, address, cause }),
        };
        tracing::info!("listening for {bot} on {bound}");
        let (sender, settings) = watch::channel(Arc::new(settings));
        let reporter = Reporter::start(self.client.clone(), settings.clone());
        let context = Context { settings, reporter, refresher: self.refresher.clone() };
        let accepting = AbortOnDropHandle::new(tokio::spawn(accept(listener, context)));
        self.bots.insert(bot, Served { settings: sender, accepting });
        Ok(())
    }
}

async fn accept(listener: Listener, context: Context) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS_PER_BOT));
    while let Ok(place) = places.clone().acquire_owned().await {
        match listener.accept().await {
            Ok(stream) => proxy::spawn(stream, context.clone(), place),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        }
    }
}

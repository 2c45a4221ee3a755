//! The running gateway: a listener for each bot, kept in step with the files.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::block_in_place;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::control::ControlFolder;
use crate::error::Error;
use crate::limits::Ledger;
use crate::loader::Loader;
use crate::proxy::{self, Context};
use crate::refresh::Refresher;
use crate::reporter::Reporter;
use crate::settings::Settings;
use crate::socket::Listener;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// So that one bot cannot use up the gateway's files. Its idle connections make way for new ones.
const MAX_CONNECTIONS_PER_BOT: usize = 256;

/// Serves the bots of a configuration file until it is dropped. Needs a multi-threaded runtime.
///
/// It fails only as it starts, and never for a fault in one bot's own files.
pub async fn serve(config_file: &Path) -> Result<std::convert::Infallible, Error> {
    let mut loader = Loader::new(config_file)?;
    let control = loader.shared().control_folder.clone().map(ControlFolder);
    let earlier =
        control.as_ref().map(ControlFolder::spending).transpose().unwrap_or_else(|error| {
            tracing::error!("today's budgets start again from nothing: {error}");
            None
        });
    let ledger = Ledger::new(earlier.unwrap_or_default(), swarm_model::time::now);
    let _control = control.map(|folder| {
        AbortOnDropHandle::new(tokio::spawn(serve_control_folder(folder, ledger.clone())))
    });
    let (refresher, mut waiters) = Refresher::new(MAX_CONNECTIONS_PER_BOT);
    let mut gateway = Gateway { bots: BTreeMap::new(), refresher, ledger };
    gateway.apply(loader.load()).await?;
    loop {
        let mut waiting = Vec::new();
        let _ = timeout(POLL_INTERVAL, waiters.recv_many(&mut waiting, usize::MAX)).await;
        if let Some(settings) = block_in_place(|| loader.is_stale().then(|| loader.load()))
            && let Err(error) = gateway.apply(settings).await
        {
            tracing::error!("{error}");
        }
        drop(waiting);
    }
}

/// Answers the operator's commands, and publishes the bots' spending whenever it changes.
async fn serve_control_folder(folder: ControlFolder, ledger: Arc<Ledger>) {
    let (mut published, mut last_problem) = (None, None);
    loop {
        let outcome = block_in_place(|| {
            folder.answer_questions(&ledger)?;
            let spending = ledger.spending();
            if published.as_ref() != Some(&spending) {
                folder.publish(&spending)?;
                published = Some(spending);
            }
            Ok::<_, Error>(())
        });
        let problem = outcome.err().map(|error| error.to_string());
        if let Some(new) = problem.as_ref().filter(|_| problem != last_problem) {
            tracing::error!("{new}");
        }
        last_problem = problem;
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

struct Gateway {
    bots: BTreeMap<String, Served>,
    refresher: Refresher,
    ledger: Arc<Ledger>,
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
        let context = Context {
            reporter: Reporter::start(settings.clone()),
            settings,
            refresher: self.refresher.clone(),
            ledger: self.ledger.clone(),
            crowded: Arc::new(Notify::new()),
        };
        let accepting = AbortOnDropHandle::new(tokio::spawn(accept(listener, context)));
        self.bots.insert(bot, Served { settings: sender, accepting });
        Ok(())
    }
}

async fn accept(listener: Listener, context: Context) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS_PER_BOT));
    loop {
        match listener.accept().await {
            Ok(stream) => proxy::spawn(stream, context.clone(), take_slot(&slots, &context).await),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        }
    }
}

async fn take_slot(slots: &Arc<Semaphore>, context: &Context) -> OwnedSemaphorePermit {
    if slots.available_permits() == 0 {
        let bot = context.settings.borrow().bot.clone();
        tracing::warn!(bot, "{MAX_CONNECTIONS_PER_BOT} connections are open; closing idle ones");
    }
    loop {
        if slots.available_permits() == 0 {
            context.crowded.notify_waiters();
        }
        if let Ok(Ok(slot)) = timeout(POLL_INTERVAL, slots.clone().acquire_owned()).await {
            return slot;
        }
    }
}

//! Lets bots finish their work before a command interrupts them.

use std::time::Duration;

use futures::future::join_all;
use itertools::Itertools;
use tokio::time::{Instant, sleep};

use crate::api::{Conversation, Pulse, TURN_TIMEOUT};
use crate::bot::Bot;
use crate::error::{Error, Result};
use crate::progress::{Progress, Reporter};
use crate::settings::Setup;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Returns once none of these bots has a turn running, or at once if the user said not to wait.
pub(crate) async fn let_finish(setup: &Setup, bots: &[Bot], report: &Reporter) -> Result<()> {
    if !setup.waits_for_busy_bots {
        return Ok(());
    }
    let (deadline, mut has_told) = (Instant::now() + TURN_TIMEOUT, false);
    loop {
        let if_busy = async |bot: &Bot| {
            let address = setup.api_address(bot.api_port);
            let api = Conversation::new(bot.name.clone(), address, bot.api_key.clone());
            (api.pulse().await == Pulse::Working).then_some(api.bot)
        };
        let busy = join_all(bots.iter().map(if_busy)).await.into_iter().flatten().join(", ");
        if busy.is_empty() {
            return Ok(());
        } else if Instant::now() > deadline {
            return Err(Error::StillBusy(busy));
        } else if !std::mem::replace(&mut has_told, true) {
            report(Progress::Step(&format!("waiting for {busy} to finish; --now does not wait")));
        }
        sleep(POLL_INTERVAL).await;
    }
}

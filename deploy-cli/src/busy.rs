//! Lets bots finish their work before a command interrupts them.

use std::time::Duration;

use futures::future::join_all;
use itertools::Itertools;
use tokio::time::{Instant, sleep};

use crate::api::{Conversation, PROBE_TIMEOUT, Pulse, TURN_TIMEOUT};
use crate::bot::Bot;
use crate::error::{Error, Result};
use crate::progress::{Progress, Reporter};
use crate::settings::Setup;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A bot that gives no answer for this long is frozen, and not slow. It would never finish.
const SILENCE_LIMIT: Duration = Duration::from_secs(60);

/// Returns once none of these bots has a turn running, or at once if the user said not to wait.
pub(crate) async fn let_finish(setup: &Setup, bots: &[Bot], report: &Reporter) -> Result<()> {
    if !setup.waits_for_busy_bots {
        return Ok(());
    }
    let api = |bot: &Bot| {
        Conversation::new(bot.name.clone(), setup.api_address(bot.api_port), bot.api_key.clone())
    };
    wait_until_idle(bots.iter().map(api).collect(), SILENCE_LIMIT, report).await
}

async fn wait_until_idle(
    mut bots: Vec<Conversation>,
    silence_limit: Duration,
    report: &Reporter,
) -> Result<()> {
    let (deadline, mut has_told) = (Instant::now() + TURN_TIMEOUT, false);
    loop {
        // The first round is short, so that the user soon learns what the command is waiting for.
        let patience = if has_told { silence_limit } else { PROBE_TIMEOUT };
        let pulses = join_all(bots.iter().map(|bot| bot.pulse(patience))).await;
        let having = |wanted: &[Pulse]| {
            let found = bots.iter().zip(&pulses).filter(|(_, pulse)| wanted.contains(pulse));
            found.map(|(api, _)| api.bot.clone()).collect_vec()
        };
        let busy = having(&[Pulse::Working, Pulse::Silent]).iter().join(", ");
        if busy.is_empty() {
            return Ok(());
        } else if Instant::now() > deadline {
            return Err(Error::StillBusy(busy));
        } else if std::mem::replace(&mut has_told, true) {
            for frozen in having(&[Pulse::Silent]) {
                report(Progress::Warning(&format!("{frozen} is stuck, so it is not waited for")));
                bots.retain(|api| api.bot != frozen);
            }
        } else {
            report(Progress::Step(&format!("waiting for {busy} to finish; --now does not wait")));
        }
        sleep(POLL_INTERVAL).await;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::sync::{Arc, Mutex};

    use axum::{Json, Router};
    use serde_json::json;

    use super::*;

    /// Waits for a bot that answers each question with the next count of running turns, or not at
    /// all for `None`. Returns how many answers were never asked for.
    async fn answers_left(answers: &[Option<u32>], silence_limit: Duration) -> usize {
        let left = Arc::new(Mutex::new(VecDeque::from(answers.to_vec())));
        let script = left.clone();
        let answer = move || {
            let next = script.lock().unwrap().pop_front().flatten();
            async move {
                match next {
                    Some(turns) => Json(json!({ "active_agents": turns })),
                    None => std::future::pending().await,
                }
            }
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let bot =
            Conversation::new("qa".parse().unwrap(), listener.local_addr().unwrap(), "key".into());
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        wait_until_idle(vec![bot], silence_limit, &|_| {}).await.unwrap();
        left.lock().unwrap().len()
    }

    #[tokio::test]
    async fn a_bot_that_is_slow_to_answer_is_waited_for_and_a_frozen_one_is_not() {
        assert_eq!(answers_left(&[None, Some(1), Some(0)], SILENCE_LIMIT).await, 0);
        assert_ne!(answers_left(&[Some(1), None, Some(0)], POLL_INTERVAL).await, 0);
    }
}

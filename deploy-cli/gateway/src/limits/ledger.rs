//! What each request and each bot has used, and whether a further call may start. No I/O.

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use swarm_model::text::dollars;
use swarm_model::time::{MINUTE, Nanos};

use super::turn::{Label, Request, Spent, Turn};
use crate::config::{Budget, Limits};
use crate::policy::Refusal;

const DAY: Nanos = 24 * 60 * MINUTE;
/// A call with no label, such as one from a bot's shell, is part of the bot's latest turn unless
/// the bot has made no call for this long. It is the longest that Hermes waits for a command.
const UNLABELLED_WINDOW: Nanos = 10 * MINUTE;
/// Beyond this many for one bot, the turn that has been quiet for longest is forgotten.
const MAX_TURNS: usize = 1024;
/// A model that asks again after each refusal would otherwise use up all of its turn's steps.
const MAX_REFUSED_REPLIES: u32 = 3;
/// The one refusal of a handoff after which a later try may succeed.
const BOT_BUSY: &str = "bot-busy";

/// What a bot has spent on its model. It outlasts the gateway, so a restart renews no budget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct DailySpending {
    /// What it spent on `day`.
    pub spent: Spent,
    /// Days since 1970, in UTC.
    pub day: i64,
}

impl DailySpending {
    pub fn spent_on_day_of(&self, time: Nanos) -> Spent {
        if self.day == time / DAY { self.spent } else { Spent::default() }
    }
}

/// How the operator names the request that is to end.
#[derive(Debug, Deserialize, Serialize)]
pub enum CancelTarget {
    /// The ids of turns, or of sessions. A session stands for its latest request.
    Ids(Vec<String>),
    /// The request that this turn begins, even if the turn has made no call yet.
    FirstTurn { bot: String, label: Label },
}

/// Several bots have a session of that name, for different requests. Nothing was cancelled.
#[derive(Debug, Deserialize, Serialize)]
pub struct Ambiguous {
    pub bots: Vec<String>,
}

/// For each bot that a cancelled request reached, the ids by which it knows those turns.
pub type CancelledTurns = BTreeMap<String, Vec<String>>;

#[derive(Default)]
struct Account {
    spending: DailySpending,
    /// Its turns, each with when it was last heard from. The latest comes first.
    turns: VecDeque<(Arc<Turn>, Nanos)>,
    /// Handoffs to this bot that have not been answered yet.
    open_handoffs: u32,
}

pub struct Ledger {
    accounts: Mutex<BTreeMap<String, Account>>,
    clock: Box<dyn Fn() -> Nanos + Send + Sync>,
}

/// The bot that makes a call, and the limits that it is held to.
pub struct Caller<'a> {
    pub bot: &'a str,
    pub label: Option<Label>,
    pub limits: &'a Limits,
}

impl Ledger {
    pub fn new(
        earlier: BTreeMap<String, DailySpending>,
        clock: impl Fn() -> Nanos + Send + Sync + 'static,
    ) -> Arc<Self> {
        let reopen = |(bot, spending)| (bot, Account { spending, ..Account::default() });
        let accounts = Mutex::new(earlier.into_iter().map(reopen).collect());
        Arc::new(Self { accounts, clock: Box::new(clock) })
    }

    pub fn spending(&self) -> BTreeMap<String, DailySpending> {
        self.accounts.lock().iter().map(|(bot, account)| (bot.clone(), account.spending)).collect()
    }

    pub fn begin_model_call(self: &Arc<Self>, caller: Caller) -> Result<ModelCall, Refusal> {
        let (mut accounts, now) = (self.accounts.lock(), (self.clock)());
        let account = accounts.entry(caller.bot.into()).or_default();
        let turn = account.turn_for(caller.label, now);
        check_request(&turn, caller.limits)?;
        check_insistence(&turn)?;
        let today = account.spending.spent_on_day_of(now);
        if let Some(budget) = used_up(&caller.limits.daily_budget, today) {
            let reason = format!("{} has used its {budget} for today (UTC)", caller.bot);
            return Err(Refusal::by("daily-budget", reason));
        }
        Ok(ModelCall { ledger: self.clone(), bot: caller.bot.into(), turn })
    }

    /// `session` is the one in which the receiver will do the work.
    pub fn begin_handoff(
        self: &Arc<Self>,
        caller: Caller,
        receiver: &str,
        session: String,
    ) -> Result<Handoff, Refusal> {
        let (mut accounts, now) = (self.accounts.lock(), (self.clock)());
        let turn = accounts.entry(caller.bot.into()).or_default().turn_for(caller.label, now);
        check_request(&turn, caller.limits)?;
        let receiving = accounts.entry(receiver.into()).or_default();
        check_handoff(&turn, caller.limits, receiver, receiving.open_handoffs)?;

        turn.request.used.lock().handoffs += 1;
        receiving.open_handoffs += 1;
        let received = turn.child(session);
        receiving.remember(received.clone(), now);
        let (ledger, receiver) = (self.clone(), receiver.into());
        Ok(Handoff { ledger, turn, receiver, received, is_answered: false })
    }

    pub fn cancel(&self, target: CancelTarget) -> Result<CancelledTurns, Ambiguous> {
        let mut accounts = self.accounts.lock();
        let mut requests = Vec::new();
        match target {
            CancelTarget::Ids(ids) => {
                for id in &ids {
                    requests.extend(request_named(&accounts, id)?);
                }
            }
            CancelTarget::FirstTurn { bot, label } => {
                let turn = accounts.entry(bot).or_default().expect_turn(label, (self.clock)());
                requests.push(turn.request.clone());
            }
        }
        requests.iter().for_each(|request| request.cancelled.cancel());
        let mut cancelled = CancelledTurns::new();
        for (bot, account) in accounts.iter() {
            let is_part =
                |turn: &&Arc<Turn>| requests.iter().any(|it| Arc::ptr_eq(it, &turn.request));
            for turn in account.turns().filter(is_part) {
                cancelled.entry(bot.clone()).or_default().push(turn.id().into());
            }
        }
        Ok(cancelled)
    }

    fn update(&self, bot: &str, change: impl FnOnce(&mut Account, Nanos)) {
        change(self.accounts.lock().entry(bot.into()).or_default(), (self.clock)());
    }
}

impl Account {
    fn turns(&self) -> impl Iterator<Item = &Arc<Turn>> {
        self.turns.iter().map(|(turn, _)| turn)
    }

    /// The turn that a call belongs to. One that no handoff started begins a request.
    fn turn_for(&mut self, label: Option<Label>, now: Nanos) -> Arc<Turn> {
        let turn = match label {
            Some(label) => {
                let known = self.turns().find(|turn| turn.adopts(&label)).cloned();
                known.unwrap_or_else(|| Turn::first(label))
            }
            None => self.turn_for_unlabelled_call(now),
        };
        self.turns.retain(|(other, _)| !Arc::ptr_eq(other, &turn));
        self.remember(turn.clone(), now);
        turn
    }

    /// After a pause the call may be a scheduled script's, which an earlier cancellation or count
    /// of handoffs must not stop. It may also be a process that slept, so no budget is renewed.
    fn turn_for_unlabelled_call(&self, now: Nanos) -> Arc<Turn> {
        let Some((latest, heard)) = self.turns.front() else {
            return Turn::first(Label::default());
        };
        if now - heard < UNLABELLED_WINDOW {
            return latest.clone();
        }
        let turn = Turn::first(Label::default());
        let spent = latest.request.used.lock().spent;
        turn.request.used.lock().spent = spent;
        turn
    }

    /// A turn that may have made no call yet. It does not become the bot's latest, so the
    /// unlabelled calls of a turn that is running stay with that one.
    fn expect_turn(&mut self, label: Label, now: Nanos) -> Arc<Turn> {
        if let Some(known) = self.turns().find(|turn| turn.is_named_by(&label)) {
            return known.clone();
        }
        let turn = Turn::first(label);
        self.turns.insert(self.turns.len().min(1), (turn.clone(), now));
        turn
    }

    fn remember(&mut self, turn: Arc<Turn>, now: Nanos) {
        self.turns.push_front((turn, now));
        self.turns.truncate(MAX_TURNS);
    }
}

/// The request of the turn with this id, or the latest of the session with this id.
fn request_named(
    accounts: &BTreeMap<String, Account>,
    id: &str,
) -> Result<Option<Arc<Request>>, Ambiguous> {
    let is_named = |turn: &&Arc<Turn>| turn.session == id || turn.id() == id;
    let (bots, requests): (Vec<_>, Vec<_>) = accounts
        .iter()
        .filter_map(|(bot, account)| {
            Some((bot.clone(), account.turns().find(is_named)?.request.clone()))
        })
        .unzip();
    let is_one_request = requests.windows(2).all(|pair| Arc::ptr_eq(&pair[0], &pair[1]));
    if is_one_request { Ok(requests.into_iter().next()) } else { Err(Ambiguous { bots }) }
}

/// Whether a turn's request may go on at all.
fn check_request(turn: &Turn, limits: &Limits) -> Result<(), Refusal> {
    if turn.stopped.is_cancelled() {
        return Err(turn.why_stopped());
    }
    match used_up(&limits.request_budget, turn.request.used.lock().spent) {
        Some(budget) => {
            Err(Refusal::by("request-budget", format!("this request has used its {budget}")))
        }
        None => Ok(()),
    }
}

/// Called as a model call begins, which is when the handoffs of the reply before it are over.
fn check_insistence(turn: &Turn) -> Result<(), Refusal> {
    let mut insistence = turn.insistence.lock();
    insistence.refused_replies += u32::from(take(&mut insistence.is_latest_reply_refused));
    if insistence.refused_replies < MAX_REFUSED_REPLIES {
        return Ok(());
    }
    let reason = format!("this turn went on handing off after {MAX_REFUSED_REPLIES} refusals");
    Err(Refusal::by("handoff-retries", reason))
}

fn check_handoff(turn: &Turn, limits: &Limits, receiver: &str, open: u32) -> Result<(), Refusal> {
    let made = turn.request.used.lock().handoffs;
    let (rule, why) = if turn.depth >= limits.handoff_depth {
        ("handoff-depth", format!("this request is already {} handoffs deep", turn.depth))
    } else if made >= limits.handoffs {
        ("handoff-count", format!("this request has already made {made} handoffs"))
    } else if open >= limits.open_handoffs {
        (BOT_BUSY, format!("{receiver} is already working on {open} handoffs"))
    } else {
        return Ok(());
    };
    turn.insistence.lock().is_latest_reply_refused |= rule != BOT_BUSY;
    Err(Refusal::by(rule, format!("{why}, which is the most allowed; answer with what you have")))
}

/// Describes the part of a budget that is used up, if one is.
fn used_up(budget: &Budget, spent: Spent) -> Option<String> {
    let tokens = budget.tokens.filter(|tokens| spent.tokens >= *tokens);
    let usd = budget.usd.filter(|usd| spent.usd >= *usd);
    let amount = tokens.map(|tokens| format!("{tokens} tokens")).or(usd.map(dollars))?;
    Some(format!("budget of {amount}"))
}

/// A model call in progress.
pub struct ModelCall {
    ledger: Arc<Ledger>,
    bot: String,
    turn: Arc<Turn>,
}

impl ModelCall {
    pub fn turn(&self) -> &Arc<Turn> {
        &self.turn
    }

    pub fn charge(&self, cost: Spent) {
        self.turn.request.used.lock().spent += cost;
        self.ledger.update(&self.bot, |Account { spending, .. }, now| {
            (spending.spent, spending.day) = (spending.spent_on_day_of(now), now / DAY);
            spending.spent += cost;
        });
    }
}

/// A handoff in progress. If it is dropped unanswered, the receiver's work is stopped.
pub struct Handoff {
    ledger: Arc<Ledger>,
    turn: Arc<Turn>,
    receiver: String,
    received: Arc<Turn>,
    pub is_answered: bool,
}

impl Handoff {
    /// The sender's turn.
    pub fn turn(&self) -> &Arc<Turn> {
        &self.turn
    }
}

impl Drop for Handoff {
    fn drop(&mut self) {
        if !self.is_answered {
            self.received.stopped.cancel();
        }
        self.ledger.update(&self.receiver, |account, _| account.open_handoffs -= 1);
    }
}

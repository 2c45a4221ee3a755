//! What each request and each bot has used, and whether a further call may start. No I/O.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use swarm_model::text::dollars;
use swarm_model::time::{MINUTE, Nanos};

use super::turn::{Label, Spent, Turn};
use crate::config::{Budget, Limits};
use crate::policy::Refusal;

const DAY: Nanos = 24 * 60 * MINUTE;
/// A call with no label, such as one from a bot's shell, counts for the bot's latest turn if that
/// was heard from this recently. It is the longest that Hermes waits for a command.
const UNLABELLED_WINDOW: Nanos = 10 * MINUTE;
/// Beyond this many for one bot, the turn that has been quiet for longest is forgotten.
const MAX_TURNS: usize = 1024;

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

    /// Ends requests. Each id is that of a request's first turn, or of a session, whose latest
    /// request it then stands for.
    pub fn cancel(&self, ids: &[String]) -> CancelledTurns {
        let accounts = self.accounts.lock();
        let named = |id: &String| {
            let is_named = |turn: &&Arc<Turn>| turn.label.session == *id || turn.id() == id;
            Vec::from_iter(accounts.values().filter_map(|account| account.turns().find(is_named)))
        };
        let requests = Vec::from_iter(ids.iter().flat_map(named).map(|turn| &turn.request));
        requests.iter().for_each(|request| request.cancelled.cancel());
        let mut cancelled = CancelledTurns::new();
        for (bot, account) in accounts.iter() {
            let is_part =
                |turn: &&Arc<Turn>| requests.iter().any(|it| Arc::ptr_eq(it, &turn.request));
            for turn in account.turns().filter(is_part) {
                cancelled.entry(bot.clone()).or_default().push(turn.id().into());
            }
        }
        cancelled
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
        let turn = match (label, self.turns.front()) {
            (None, Some((latest, heard))) if now - heard < UNLABELLED_WINDOW => {
                return latest.clone();
            }
            (None, _) => Turn::first(Label::default()),
            (Some(label), _) => {
                let known = self.turns().position(|turn| turn.is_named_by(&label));
                let known = known.and_then(|at| self.turns.remove(at));
                known.map_or_else(|| Turn::first(label), |(turn, _)| turn)
            }
        };
        self.remember(turn.clone(), now);
        turn
    }

    fn remember(&mut self, turn: Arc<Turn>, now: Nanos) {
        self.turns.push_front((turn, now));
        self.turns.truncate(MAX_TURNS);
    }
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

fn check_handoff(turn: &Turn, limits: &Limits, receiver: &str, open: u32) -> Result<(), Refusal> {
    let made = turn.request.used.lock().handoffs;
    let (rule, why) = if turn.depth >= limits.handoff_depth {
        ("handoff-depth", format!("this request is already {} handoffs deep", turn.depth))
    } else if made >= limits.handoffs {
        ("handoff-count", format!("this request has already made {made} handoffs"))
    } else if open >= limits.open_handoffs {
        ("bot-busy", format!("{receiver} is already working on {open} handoffs"))
    } else {
        return Ok(());
    };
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

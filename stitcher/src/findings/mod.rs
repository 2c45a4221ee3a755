//! What is wrong, as far as fixed rules can show from spans and heartbeats.
//!
//! Findings are concluded again whenever a tree changes, so a late span that disproves one clears
//! it. Those that depend on the clock or on the user's budget are decided when they are read.

mod errors;
mod health;
mod of_handoffs;
mod of_turns;
mod silence;
mod waits;

use bitcode::{Decode, Encode};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use swarm_model::text::{count, counted, dollars, one_line};
use swarm_model::time::{HOUR, MINUTE, Nanos};
use swarm_model::{Bill, Prices, SpanId, named_enum};

pub(crate) use self::errors::errors_beside;
pub use self::errors::{Site, SpanError};
pub use self::health::{BotHealth, Observed};
pub(crate) use self::of_turns::{ToolRepeats, retry_storm};
pub use self::silence::{Rhythm, silent_bots};
pub use self::waits::mutual_waits;
use crate::tree::Assembly;
use crate::{Budget, Denial, Rules, Summary, Text, Totals, TreeFacts, TurnId};

/// How long a turn may take to appear after a call that did not wait, and a call after its turn.
const ANSWER_GRACE: Nanos = 10 * MINUTE;
const OPEN_LIMIT: Nanos = 30 * MINUTE;
const QUOTE_WIDTH: usize = 120;

named_enum! {
    #[derive(Encode, Decode)]
    Rule {
        RequestFailed = "request_failed",
        HandoffFailed = "handoff_failed",
        HandoffUnanswered = "handoff_unanswered",
        LostReply = "lost_reply",
        RepeatedWork = "repeated_work",
        Loop = "loop",
        RepeatedToolCall = "repeated_tool_call",
        RetryStorm = "retry_storm",
        PolicyDenial = "policy_denial",
        SecretCrossed = "secret_crossed",
        OpenTooLong = "open_too_long",
        BotSilent = "bot_silent",
        OverBudget = "over_budget",
        MutualWait = "mutual_wait",
        BotDown = "bot_down",
        BotStuck = "bot_stuck",
        NotTraced = "not_traced",
        RoutineMissed = "routine_missed",
    }
}

impl Rule {
    /// Whether its findings tell of the present alone, and go away when their cause does.
    pub fn is_of_the_present(self) -> bool {
        use Rule::{BotDown, BotSilent, BotStuck, MutualWait, NotTraced, RoutineMissed};
        matches!(self, BotSilent | MutualWait | BotDown | BotStuck | NotTraced | RoutineMissed)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Encode, Decode)]
pub struct Finding {
    pub rule: Rule,
    pub tree_id: Option<TurnId>,
    pub bot: String,
    /// Zero where heartbeats show it, and no span does.
    pub span_id: SpanId,
    pub time: Nanos,
    pub detail: String,
    pub wasted_tokens: Option<i64>,
    pub wasted_usd: Option<f64>,
    /// The receiver of the handoff, or the host that was refused.
    pub target: Option<String>,
    pub tool_name: Option<String>,
    /// The start of the error that it rests on.
    pub error: Option<String>,
}

/// Some wasted tokens and dollars, in words. Empty if neither is known.
pub fn waste_in_words(tokens: Option<i64>, usd: Option<f64>) -> String {
    tokens.map(|tokens| counted(tokens, "token")).into_iter().chain(usd.map(dollars)).join(", ")
}

/// The bot, the span and the instant that a finding concerns.
type Subject<'a> = (&'a str, SpanId, Nanos);

impl Finding {
    pub fn span(&self) -> Option<SpanId> {
        Some(self.span_id).filter(|id| *id != SpanId::default())
    }

    /// The tokens and dollars that were wasted, in words. Empty if neither is known.
    pub fn waste(&self) -> String {
        waste_in_words(self.wasted_tokens, self.wasted_usd)
    }

    fn new(rule: Rule, (bot, span_id, time): Subject<'_>, detail: &str) -> Self {
        let (bot, detail) = (bot.to_owned(), one_line(detail, 4 * QUOTE_WIDTH));
        Self {
            rule,
            tree_id: None,
            bot,
            span_id,
            time,
            detail,
            wasted_tokens: None,
            wasted_usd: None,
            target: None,
            tool_name: None,
            error: None,
        }
    }
}

/// A finding as it is concluded: its waste is not yet priced, and it may not yet be due.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Encode, Decode)]
pub struct FindingFacts {
    pub finding: Finding,
    wasted: Bill,
    /// When the work that it tells of ended. A long request fails long after it began.
    end_time: Nanos,
    /// Until this instant, what is missing may only be late.
    due: Nanos,
}

impl FindingFacts {
    fn new(rule: Rule, subject: Subject<'_>, detail: &str) -> Self {
        let finding = Finding::new(rule, subject, detail);
        Self { end_time: finding.time, finding, wasted: Bill::default(), due: 0 }
    }

    /// When it came about.
    pub(crate) fn instant(&self) -> Nanos {
        self.end_time.max(self.due)
    }

    fn lasting_until(self, end_time: Nanos) -> Self {
        Self { end_time: end_time.max(self.end_time), ..self }
    }

    fn wasting(mut self, (totals, bill): &(Totals, Bill)) -> Self {
        (self.finding.wasted_tokens, self.finding.wasted_usd) =
            (totals.usage.total(), totals.cost_usd);
        Self { wasted: bill.clone(), ..self }
    }

    fn about(mut self, target: Option<&str>, tool_name: Option<&str>) -> Self {
        self.finding.target = target.map(str::to_owned);
        self.finding.tool_name = tool_name.map(str::to_owned);
        self
    }

    fn resting_on(mut self, error: Option<&str>) -> Self {
        self.finding.error = error.map(str::to_owned);
        self
    }

    fn due_after(self, wait: Nanos) -> Self {
        Self { due: self.end_time + wait, ..self }
    }

    fn priced(&self, prices: &Prices) -> Finding {
        let stated = Totals { cost_usd: self.finding.wasted_usd, ..Totals::default() };
        Finding { wasted_usd: stated.priced(&self.wasted, prices).cost_usd, ..self.finding.clone() }
    }
}

/// Every finding in a tree, in order of time.
pub(crate) fn of_tree(assembly: &Assembly<'_>, summary: &Summary) -> Vec<FindingFacts> {
    let own = assembly.turns.iter().flat_map(|it| it.facts.findings.iter().cloned());
    let mut found = Vec::from_iter(own.chain(of_turns::open_too_long(assembly)));
    found.extend(of_turns::request_failed(assembly, summary));
    found.extend(of_handoffs::all(assembly));
    found.iter_mut().for_each(|it| it.finding.tree_id = Some(summary.tree_id));
    found.sort_by_key(|it| (it.finding.time, it.finding.rule, it.finding.span_id));
    found
}

/// The findings of a tree that are due now, and that came about since an instant.
pub fn due_in(
    tree: &TreeFacts,
    rules: &Rules,
    since: Nanos,
    now: Nanos,
) -> impl Iterator<Item = Finding> {
    let is_current = move |it: &&FindingFacts| it.due <= now && it.instant() >= since;
    let concluded = tree.findings.iter().filter(is_current).map(|it| it.priced(&rules.prices));
    let has_budget = rules.budget.is_set() && tree.summary.end_time >= since;
    let excess = has_budget.then(|| over_budget(&tree.priced(&rules.prices), rules.budget));
    concluded.chain(excess.flatten())
}

fn over_budget(tree: &Summary, budget: Budget) -> Option<Finding> {
    let tokens = tree.totals.usage.total().zip(budget.tokens).filter(|(used, limit)| used > limit);
    let usd = tree.totals.cost_usd.zip(budget.usd).filter(|(used, limit)| used > limit);
    let said = [
        tokens.map(|(used, limit)| format!("used {} tokens of {}", count(used), count(limit))),
        usd.map(|(used, limit)| format!("cost {} of {}", dollars(used), dollars(limit))),
    ];
    let detail = format!("the tree {}", said.into_iter().flatten().join(" and "));
    (tokens.is_some() || usd.is_some()).then(|| Finding {
        tree_id: Some(tree.tree_id),
        wasted_tokens: tokens.map(|(used, limit)| used - limit),
        wasted_usd: usd.map(|(used, limit)| used - limit),
        ..Finding::new(Rule::OverBudget, (&tree.root_bot, tree.tree_id, tree.start_time), &detail)
    })
}

/// One finding for each run of equal denials in a tree and an hour. They are in order of time.
pub fn of_denials(denials: &[Denial]) -> Vec<Finding> {
    let alike = denials.iter().into_group_map_by(|it| {
        (&it.bot, it.tree_id, &it.host, &it.rule, &it.reason, it.time.div_euclid(HOUR))
    });
    let findings = alike.into_values().map(|alike| {
        let first = alike[0];
        let shown = |field: &Option<String>| one_line(field.as_deref().unwrap_or("?"), QUOTE_WIDTH);
        let times = (alike.len() > 1).then(|| format!(" ({} times)", count(alike.len() as i64)));
        let detail = format!(
            "refused {}: {}{}",
            shown(&first.host),
            shown(&first.reason),
            times.unwrap_or_default()
        );
        let subject = (first.bot.as_str(), first.span_id, first.time);
        Finding {
            tree_id: first.tree_id,
            target: first.host.clone(),
            error: first.reason.clone(),
            ..Finding::new(Rule::PolicyDenial, subject, &detail)
        }
    });
    findings.sorted_by_key(|finding| (finding.time, finding.span_id)).collect()
}

fn quote(said: Option<&Text>) -> String {
    let quoted = said.map(|said| format!("\"{}\"", one_line(said.excerpt(), QUOTE_WIDTH)));
    quoted.unwrap_or_else(|| "(no text was recorded)".into())
}

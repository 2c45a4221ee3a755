//! What each bot is doing now.

use maud::{Markup, html};
use swarm_model::heartbeat::Health;
use swarm_model::text::{counted, one_line};
use swarm_model::time::{self, MINUTE, Nanos};
use swarm_query::{Activity, BotState, History, View};
use swarm_stitcher::findings::BotHealth;
use swarm_stitcher::{Text, TurnId, TurnStatus};

use crate::parts::{self, NAME_WIDTH, Tone, href};
use crate::site::Result;

/// OTLP tells of a span only once it ends, so an open turn that was heard this lately is busy.
const STILL_BUSY: Nanos = 2 * MINUTE;
/// With no heartbeat to say so, a span that has been open for longer has more likely lost its end.
const STILL_OPEN: Nanos = 30 * MINUTE;

pub fn draw(view: &View, now: Nanos) -> Result<Markup> {
    Ok(cards(&swarm_query::roster(view, now)?, now))
}

pub fn cards(bots: &[BotState], now: Nanos) -> Markup {
    html! { div.roster { @for bot in bots { (card(bot, now)) } } }
}

fn card(bot: &BotState, now: Nanos) -> Markup {
    let work = bot.activity.as_ref().filter(|work| match &bot.health {
        Some(known) => matches!(known.health, Some(Health::Busy | Health::Stuck)),
        None => now - work.since < STILL_OPEN,
    });
    let name = one_line(&bot.name, NAME_WIDTH);
    let turns = bot.history.as_ref().map_or(0, |history| history.rhythm.turns);
    html! {
        article.card.(parts::colour(&bot.name)) {
            span.avatar aria-hidden="true" { (parts::initial(&bot.name)) }
            header {
                @if turns == 0 {
                    strong.cut { (name) }
                } @else {
                    a.cut href=(href("/bot", &[("name", &bot.name)])) { (name) }
                }
                (badge(bot, work, now))
            }
            p.faint.cut { (remark(bot, work, now)) " · " (counted(turns, "turn")) }
            @if let Some((tree_id, message)) = latest_request(bot.history.as_ref(), work) {
                a.latest.cut href={ "/trees/" (tree_id) } { (parts::excerpt(message.as_ref())) }
            }
        }
    }
}

fn badge(bot: &BotState, work: Option<&Activity>, now: Nanos) -> Markup {
    let busy = || match work.and_then(|work| work.waiting_on.as_ref()) {
        Some(other) => Tone::Odd.badge(format!("waiting on {}", one_line(other, 20))),
        None => Tone::Good.badge(Health::Busy.name()),
    };
    let Some(BotHealth { health, traced, .. }) = &bot.health else {
        // Only its spans can tell.
        let last = bot.history.as_ref().map(|it| (it.last_turn.status, it.rhythm.last_heard));
        return match last {
            _ if work.is_some() => busy(),
            _ if bot.is_silent => Tone::Bad.badge("silent"),
            Some((TurnStatus::Interrupted, _)) => Tone::Bad.badge("interrupted"),
            Some((TurnStatus::Incomplete, heard)) if now - heard < STILL_BUSY => busy(),
            _ => Tone::Plain.badge(Health::Idle.name()),
        };
    };
    match health {
        Some(fault @ (Health::Down | Health::Stuck)) => Tone::Bad.badge(fault.name()),
        _ if *traced == Some(false) => Tone::Bad.badge("not traced"),
        Some(Health::Busy) => busy(),
        other => Tone::Plain.badge(other.map_or("unknown", Health::name)),
    }
}

fn remark(bot: &BotState, work: Option<&Activity>, now: Nanos) -> String {
    if let Some(work) = work {
        let lasted = time::duration((now - work.since).max(0));
        return format!("{} for {lasted}", one_line(&work.name, NAME_WIDTH));
    }
    if let Some(finding) = bot.health.as_ref().and_then(|health| health.findings.first()) {
        return finding.detail.clone();
    }
    match bot.history.as_ref().map(|history| now - history.rhythm.last_heard) {
        None => "no work yet".into(),
        Some(..STILL_BUSY) => "worked just now".into(),
        Some(pause) => format!("worked {} ago", time::duration(pause)),
    }
}

fn latest_request(
    history: Option<&History>,
    work: Option<&Activity>,
) -> Option<(TurnId, Option<Text>)> {
    let open = work.map(|work| (work.tree_id, work.message.clone().map(Text::from)));
    open.or_else(|| history.map(|it| (it.last_tree_id, it.last_turn.message.clone())))
}

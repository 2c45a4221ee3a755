//! What each bot is doing now.

use maud::{Markup, html};
use swarm_model::text::{counted, one_line};
use swarm_model::time::{self, MINUTE, Nanos};
use swarm_query::{Activity, BotState, View};
use swarm_stitcher::{Text, TurnId, TurnStatus};

use crate::parts::{self, NAME_WIDTH, Tone, href};
use crate::site::Result;

/// OTLP tells of a span only once it ends, so an open turn that was heard this lately is working.
const STILL_WORKING: Nanos = 2 * MINUTE;
/// A span that has been open for longer has more likely lost its end.
const STILL_OPEN: Nanos = 30 * MINUTE;

struct Doing {
    state: Markup,
    remark: String,
    tree_id: TurnId,
    message: Option<Text>,
}

pub fn draw(view: &View, now: Nanos) -> Result<Markup> {
    Ok(cards(&swarm_query::roster(view, now)?, now))
}

pub fn cards(bots: &[BotState], now: Nanos) -> Markup {
    let roster = bots.iter().map(|bot| match &bot.activity {
        Some(work) if now - work.since < STILL_OPEN => (&bot.rhythm, Doing::open(work, now)),
        _ => (&bot.rhythm, Doing::last(bot, now - bot.rhythm.last_heard)),
    });
    html! {
        div.roster {
            @for (rhythm, doing) in roster {
                article.card.(parts::colour(&rhythm.bot)) {
                    span.avatar aria-hidden="true" { (parts::initial(&rhythm.bot)) }
                    header {
                        a.cut href=(href("/bot", &[("name", &rhythm.bot)])) { (one_line(&rhythm.bot, NAME_WIDTH)) }
                        (doing.state)
                    }
                    p.faint.cut { (doing.remark) " · " (counted(rhythm.turns, "turn")) }
                    a.latest.cut href={ "/trees/" (doing.tree_id) } { (parts::excerpt(doing.message.as_ref())) }
                }
            }
        }
    }
}

impl Doing {
    fn open(work: &Activity, now: Nanos) -> Self {
        let state = match &work.waiting_on {
            Some(bot) => Tone::Odd.badge(format!("waiting on {}", one_line(bot, 20))),
            None => Tone::Good.badge("working"),
        };
        let lasted = time::duration((now - work.since).max(0));
        Self {
            state,
            remark: format!("{} for {lasted}", one_line(&work.name, NAME_WIDTH)),
            tree_id: work.tree_id,
            message: work.message.clone().map(Text::from),
        }
    }

    fn last(bot: &BotState, pause: Nanos) -> Self {
        let state = if bot.is_silent {
            Tone::Bad.badge("silent")
        } else if bot.last_turn.status == TurnStatus::Interrupted {
            Tone::Bad.badge("interrupted")
        } else if !bot.last_turn.is_complete() && pause < STILL_WORKING {
            Tone::Good.badge("working")
        } else {
            Tone::Plain.badge("idle")
        };
        let remark = match pause {
            ..STILL_WORKING => "heard just now".into(),
            _ => format!("heard {} ago", time::duration(pause)),
        };
        Self { state, remark, tree_id: bot.last_tree_id, message: bot.last_turn.message.clone() }
    }
}

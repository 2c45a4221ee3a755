//! What each bot is doing now.

use maud::{Markup, html};
use swarm_model::text::{counted, one_line};
use swarm_model::time::{self, MINUTE, Nanos};
use swarm_query::{Activity, Reader, StoredTurn, View};
use swarm_stitcher::findings::silent_bots;
use swarm_stitcher::{Text, TurnId};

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

pub fn draw(reader: &Reader, view: &View, now: Nanos) -> Result<Markup> {
    let team = view.rhythms(0)?;
    let silent = Vec::from_iter(silent_bots(&team).map(|finding| finding.bot));
    let open = reader.activity()?;
    let mut roster = Vec::new();
    for rhythm in &team {
        let Some(last) = view.turn(rhythm.last_turn)? else { continue };
        let of_bot = open.iter().filter(|work| work.bot == rhythm.bot);
        let doing = match of_bot.max_by_key(|work| work.since) {
            Some(work) if now - work.since < STILL_OPEN => Doing::open(work, now),
            _ => Doing::last(last, now - rhythm.last_heard, silent.contains(&rhythm.bot)),
        };
        roster.push((rhythm, doing));
    }
    Ok(html! {
        div.roster {
            @for (rhythm, doing) in roster {
                article.card.(parts::colour(&rhythm.bot)) {
                    span.avatar aria-hidden="true" { (parts::initial(&rhythm.bot)) }
                    header {
                        a.cut href=(href("/trees", &[("bot", &rhythm.bot)])) { (one_line(&rhythm.bot, NAME_WIDTH)) }
                        (doing.state)
                    }
                    p.faint.cut { (doing.remark) " · " (counted(rhythm.turns, "turn")) }
                    a.latest.cut href={ "/trees/" (doing.tree_id) } { (parts::excerpt(doing.message.as_ref())) }
                }
            }
        }
    })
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

    fn last(last: StoredTurn, pause: Nanos, is_silent: bool) -> Self {
        let state = if is_silent {
            Tone::Bad.badge("silent")
        } else if !last.turn.is_complete() && pause < STILL_WORKING {
            Tone::Good.badge("working")
        } else {
            Tone::Plain.badge("idle")
        };
        let remark = match pause {
            ..STILL_WORKING => "heard just now".into(),
            _ => format!("heard {} ago", time::duration(pause)),
        };
        Self { state, remark, tree_id: last.tree_id, message: last.turn.message }
    }
}

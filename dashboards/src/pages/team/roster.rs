//! What each bot is doing now.

use maud::{Markup, html};
use swarm_model::text::{counted, one_line};
use swarm_model::time::Nanos;
use swarm_query::{BotState, Condition, View};
use swarm_stitcher::{Text, TurnId};

use crate::parts::{self, NAME_WIDTH, Tone, href};
use crate::site::Result;

pub fn draw(view: &View, now: Nanos) -> Result<Markup> {
    let mut team = swarm_query::roster(view, now)?;
    // A bot that was removed before it did any work is no member.
    team.retain(|bot| bot.history.is_some() || bot.condition != Condition::Stopped);
    Ok(cards(&team))
}

pub fn cards(bots: &[BotState]) -> Markup {
    html! { div.roster { @for bot in bots { (card(bot)) } } }
}

fn card(bot: &BotState) -> Markup {
    let turns = bot.history.as_ref().map_or(0, |history| history.rhythm.turns);
    html! {
        article.card.(parts::colour(&bot.name)) {
            span.avatar aria-hidden="true" { (parts::initial(&bot.name)) }
            header {
                a.cut href=(href("/bot", &[("name", &bot.name)])) { (one_line(&bot.name, NAME_WIDTH)) }
                (badge(bot))
            }
            p.faint.cut { (bot.remark) " · " (counted(turns, "turn")) }
            @if let Some((tree_id, message)) = latest_request(bot) {
                a.latest.cut href={ "/trees/" (tree_id) } { (parts::excerpt(message.as_ref())) }
            }
        }
    }
}

fn badge(bot: &BotState) -> Markup {
    match (bot.condition, bot.waiting_on()) {
        (Condition::Waiting, Some(other)) => {
            Tone::Odd.badge(format!("waiting on {}", one_line(other, 20)))
        }
        (Condition::Busy, _) => Tone::Good.badge(Condition::Busy.name()),
        (other, _) => (if other.is_broken() { Tone::Bad } else { Tone::Plain }).badge(other.name()),
    }
}

fn latest_request(bot: &BotState) -> Option<(TurnId, Option<Text>)> {
    let open =
        bot.activity.as_ref().map(|work| (work.tree_id, work.message.clone().map(Text::from)));
    open.or_else(|| bot.history.as_ref().map(|it| (it.last_tree_id, it.last_turn.message.clone())))
}

//! A tree as what the bots said to each other. Order comes from the tree, since clocks can differ.

use std::ops::Range;

use foldhash::HashMap;
use maud::{Markup, html};
use swarm_model::Kind;
use swarm_model::text::one_line;
use swarm_stitcher::{Handoff, Outcome, Placed, Text, Tree};

use super::step_link;
use crate::parts::{self, NAME_WIDTH};
use crate::rich;

const MAX_INDENT: usize = 5;

/// One message. The person who asked has no name.
struct Speech<'t> {
    speaker: Option<&'t str>,
    listener: Markup,
    text: Option<&'t Text>,
    remarks: Markup,
    has_failed: bool,
    step: String,
}

/// Draws what was said in some of the tree's lines, which have their briefs.
pub fn draw(tree: &Tree, lines: &Range<usize>) -> Markup {
    let root = &tree.turns[0];
    let question = Speech {
        speaker: None,
        listener: html! { "to " (parts::bot(&root.bot)) },
        text: root.message.as_ref(),
        remarks: html! { (parts::instant(root.start_time)) (parts::lacking_text(root.lacks_text)) },
        has_failed: false,
        step: step_link(root.turn_id, None),
    };
    let answer = Speech {
        speaker: Some(&root.bot),
        listener: html! { "answers the request" },
        text: root.reply.as_ref(),
        remarks: html! { (parts::status(root.status, 0)) (parts::duration(root.duration())) },
        has_failed: root.status.is_failure(),
        step: question.step.clone(),
    };
    html! {
        section.card.conversation aria-label="Conversation" {
            @if lines.start == 0 { (question.draw(0)) }
            @for entry in exchanges(tree, lines) { (entry) }
            @if lines.end >= tree.lines.len() { (answer.draw(0)) }
        }
    }
}

/// Each handoff's message, then what the receiver did, then its reply.
fn exchanges(tree: &Tree, shown: &Range<usize>) -> Vec<Markup> {
    let calls = tree.handoffs_by_call();
    let causes =
        HashMap::from_iter(tree.handoffs.iter().map(|handoff| (handoff.to_turn_id, handoff)));
    let (mut entries, mut open) = (Vec::new(), Vec::<(usize, &Handoff)>::new());
    let lines = tree.lines.iter().map(Some).chain([None]).enumerate().skip(1);
    for (position, line) in lines {
        // The replies that come after the last line belong with it.
        let is_shown = shown.contains(&position.min(tree.lines.len() - 1));
        while let Some((_, handoff)) =
            open.pop_if(|(depth, _)| line.is_none_or(|line| *depth >= line.depth))
        {
            let reply = is_shown.then(|| Speech::reply(tree, handoff)).flatten();
            entries.extend(reply.map(|reply| reply.draw(open.len() + 1)));
        }
        let Some(line) = line else { break };
        let (turn_id, placed) = (tree.turns[line.turn].turn_id, tree.span_of(line));
        let call = placed.and_then(|placed| calls.get(&(turn_id, placed.span.head.span_id)));
        let handoff = match placed {
            None => causes.get(&Some(turn_id)),
            Some(_) => call.filter(|handoff| handoff.to_turn_id.is_none()),
        };
        if let Some(handoff) = handoff {
            open.push((line.depth, handoff));
            entries.extend(is_shown.then(|| Speech::message(handoff).draw(open.len())));
        } else if let Some(step) = placed.filter(|_| is_shown && call.is_none()) {
            entries.push(match (step.span.head.kind, &step.result) {
                (Kind::Tool, _) => tool_call(step, open.len() + 1),
                (_, Some(said)) => commentary(step, said, open.len() + 1),
                _ => continue,
            });
        }
    }
    entries
}

impl<'t> Speech<'t> {
    fn message(Handoff { call, .. }: &'t Handoff) -> Self {
        Self {
            speaker: Some(&call.from_bot),
            listener: html! { "to " (parts::receiver(call.to_bot.as_deref())) },
            text: call.message.as_ref(),
            remarks: parts::link(call),
            has_failed: false,
            step: step_link(call.from_turn_id, Some(call.call_span_id)),
        }
    }

    /// What came back. If the sender did not wait, it is what the receiver said all the same.
    fn reply(tree: &'t Tree, handoff: &'t Handoff) -> Option<Self> {
        let (call, has_failed) = (&handoff.call, handoff.call.has_failed());
        let receiver = || tree.turns.iter().find(|turn| Some(turn.turn_id) == handoff.to_turn_id);
        let text = match call.outcome {
            Outcome::Sent => Some(receiver()?.reply.as_ref()?),
            _ => call.reply.as_ref(),
        };
        Some(Self {
            speaker: Some(call.to_bot.as_deref().unwrap_or("an unknown bot")),
            listener: html! { @if has_failed { "gave no answer to " } @else { "answers " } (parts::bot(&call.from_bot)) },
            text,
            remarks: html! { (parts::outcome(call)) (parts::duration(call.duration())) },
            has_failed,
            step: handoff.to_turn_id.filter(|_| !has_failed).map_or_else(
                || step_link(call.from_turn_id, Some(call.call_span_id)),
                |turn| step_link(turn, None),
            ),
        })
    }

    fn draw(&self, depth: usize) -> Markup {
        let name = self.speaker.unwrap_or("Request");
        html! {
            article.speech.(indent(depth)).(self.speaker.map_or("plain".into(), parts::colour)).failed[self.has_failed] {
                span.avatar aria-hidden="true" { (self.speaker.map_or("›".into(), parts::initial)) }
                a href=(self.step) data-depth=(depth) {
                    strong { (one_line(name, NAME_WIDTH)) } span.faint { (self.listener) } span.remarks { (self.remarks) }
                }
                (parts::said(self.text))
            }
        }
    }
}

fn tool_call(tool: &Placed, depth: usize) -> Markup {
    let head = &tool.span.head;
    html! {
        a.aside.(indent(depth)) href=(step_link(tool.turn_id, Some(head.span_id))) data-depth=(depth) {
            (parts::bot(&head.bot)) "ran" code { (one_line(&head.label(), NAME_WIDTH)) }
            @if let Some(verdict) = tool.verdict { (parts::verdict(verdict)) }
            span.brief { (super::brief(tool)) }
        }
    }
}

/// What a bot said while it went on to call tools.
fn commentary(call: &Placed, said: &str, depth: usize) -> Markup {
    let head = &call.span.head;
    html! {
        div.commentary.(indent(depth)).(parts::colour(&head.bot)) {
            a.aside href=(step_link(call.turn_id, Some(head.span_id))) data-depth=(depth) { (parts::bot(&head.bot)) "says" }
            (rich::markdown(said))
        }
    }
}

fn indent(depth: usize) -> String {
    format!("in{}", depth.min(MAX_INDENT))
}

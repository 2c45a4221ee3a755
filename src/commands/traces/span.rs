//! One step of a tree, whole: what exactly a model or a tool was given, and what it gave back.

use itertools::Itertools;
use swarm_model::messages::Payload;
use swarm_model::text::{counted, dollars, one_line};
use swarm_model::{Kind, time};
use swarm_query::Step;
use swarm_stitcher::Placed;

use super::NAME_WIDTH;
use crate::commands::sessions::{NO_TEXT, marked_text};

pub fn text_of(step: &Step) -> String {
    let Some(placed) = &step.span else { return String::new() };
    let (input, output) = match placed.span.head.kind {
        Kind::Llm => ("prompt", "output"),
        Kind::Tool => ("arguments", "result"),
        _ => ("input", "output"),
    };
    let mut blocks = vec![heading(placed)];
    blocks.extend(blocks_of(input, '>', placed.input()));
    blocks.extend(blocks_of(output, '<', placed.output()));
    blocks.extend(placed.error.iter().map(|error| block("error", '!', error)));
    blocks.join("\n\n")
}

fn heading(placed: &Placed) -> String {
    let head = &placed.span.head;
    let facts = [
        Some(head.span_id.to_string()),
        Some(one_line(&head.bot, NAME_WIDTH)),
        Some(one_line(&head.label(), NAME_WIDTH)),
        (!head.time_estimated).then(|| time::local_instant(head.start())),
        head.duration().map(time::duration),
        head.usage.total().map(|tokens| counted(tokens, "token")),
        placed.cost_usd.map(dollars),
        placed.verdict.map(|verdict| verdict.to_string()),
        placed.span.lacks_text().then(|| "text cut by sender".into()),
    ];
    facts.into_iter().flatten().join("  ")
}

/// A block for each message, or one for a text that is no conversation.
fn blocks_of(title: &str, mark: char, payload: Option<Payload>) -> Vec<String> {
    match payload {
        None => vec![block(title, mark, NO_TEXT)],
        Some(Payload::Text(text)) => vec![block(title, mark, &text)],
        Some(Payload::Messages(messages)) => Vec::from_iter(messages.into_iter().map(|message| {
            let title = format!("{title}: {}", one_line(&message.role, NAME_WIDTH));
            block(&title, mark, &Payload::Messages(vec![message]).texts().join("\n"))
        })),
    }
}

fn block(title: &str, mark: char, text: &str) -> String {
    format!("{title}\n{}", marked_text(mark, text))
}

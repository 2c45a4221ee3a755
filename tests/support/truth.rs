//! Compares a store with the `truth.json` of the recording that it holds.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::Store;

#[derive(Deserialize)]
pub struct Truth {
    turns: Vec<Turn>,
    handoffs: Vec<Handoff>,
    model_served: Value,
}

#[derive(Deserialize)]
struct Turn {
    bot: String,
    turn_id: String,
    message: String,
    turn_span_id: Option<String>,
    llm_span_ids: Vec<String>,
    traced: bool,
}

#[derive(Deserialize)]
struct Handoff {
    tool_span_id: Option<String>,
    to_turn_id: Option<String>,
    to_traced: Option<bool>,
}

/// What a store made of a recording.
pub struct Found {
    pub turns: Vec<Value>,
    pub calls: Vec<Value>,
    pub handoffs: Vec<Value>,
}

impl Found {
    pub fn in_store(store: &Store) -> Self {
        Self {
            turns: store.sql("SELECT * FROM turns ORDER BY turn_id"),
            calls: store.sql("SELECT * FROM llm_calls ORDER BY span_id"),
            handoffs: store.sql(
                "SELECT * FROM handoffs WHERE tool_name = 'message_teammate' ORDER BY call_span_id",
            ),
        }
    }

    /// Our id for a true turn: the one with its span, or else with its last model call.
    fn turn_id<'a>(&'a self, turn: &'a Turn) -> Option<&'a str> {
        let of_last_call = || {
            self.calls
                .iter()
                .find(|call| turn.llm_span_ids.last().is_some_and(|id| call["span_id"] == *id))
        };
        turn.turn_span_id.as_deref().or_else(|| of_last_call()?["turn_id"].as_str())
    }
}

impl Truth {
    pub fn of(recording: &Path) -> Self {
        serde_json::from_slice(&std::fs::read(recording.join("truth.json")).unwrap()).unwrap()
    }

    /// Every way in which turns, links or tokens differ.
    pub fn differences(&self, found: &Found) -> Vec<String> {
        [self.turn_differences(found), self.link_differences(found), self.token_differences(found)]
            .concat()
    }

    pub fn turn_differences(&self, found: &Found) -> Vec<String> {
        let mut differences = Vec::new();
        let traced = Vec::from_iter(self.turns.iter().filter(|turn| turn.traced));
        if traced.len() != found.turns.len() {
            differences.push(format!("{} turns, not {}", found.turns.len(), traced.len()));
        }
        for turn in traced {
            let Some(ours) =
                found.turns.iter().find(|ours| ours["turn_id"].as_str() == found.turn_id(turn))
            else {
                differences.push(format!("no turn for {}", turn.turn_id));
                continue;
            };
            let calls = found.calls.iter().filter(|call| call["turn_id"] == ours["turn_id"]);
            let calls = BTreeSet::from_iter(calls.filter_map(|call| call["span_id"].as_str()));
            let has_message = calls.is_empty() || ours["message"] == turn.message.trim();
            if calls != turn.llm_span_ids.iter().map(String::as_str).collect()
                || ours["bot"] != turn.bot
                || !has_message
            {
                differences.push(format!("turn {} is {ours} with {calls:?}", turn.turn_id));
            }
        }
        differences
    }

    pub fn link_differences(&self, found: &Found) -> Vec<String> {
        let linkable = self.handoffs.iter().filter(|handoff| handoff.to_traced == Some(true));
        let mut expected: HashMap<_, _> = linkable
            .filter_map(|handoff| {
                let receiver = self
                    .turns
                    .iter()
                    .find(|turn| Some(&turn.turn_id) == handoff.to_turn_id.as_ref())?;
                Some((handoff.tool_span_id.as_deref()?, found.turn_id(receiver)))
            })
            .collect();
        let mut differences = Vec::new();
        for handoff in &found.handoffs {
            let truth = expected.remove(handoff["call_span_id"].as_str().unwrap()).flatten();
            if handoff["to_turn_id"].as_str() != truth {
                differences.push(format!("should link to {truth:?}: {handoff}"));
            }
        }
        differences.extend(expected.keys().map(|call| format!("no handoff for {call}")));
        differences
    }

    /// Tokens can be compared only where every served call has a span with usage.
    pub fn token_differences(&self, found: &Found) -> Vec<String> {
        let metered =
            Vec::from_iter(found.calls.iter().filter(|call| !call["input_tokens"].is_null()));
        let columns = [("input_tokens", "prompt_tokens"), ("output_tokens", "completion_tokens")];
        let differences = columns
            .into_iter()
            .filter(|_| self.model_served["calls"] == metered.len())
            .filter_map(|(ours, theirs)| {
                let [of_calls, of_turns] = [metered.clone(), found.turns.iter().collect()]
                    .map(|rows| rows.iter().filter_map(|row| row[ours].as_i64()).sum::<i64>());
                let served = &self.model_served[theirs];
                (*served != of_calls || *served != of_turns)
                    .then(|| format!("{ours} are {of_calls} and {of_turns}, not {served}"))
            });
        differences.collect()
    }
}

//! Finds the texts in a tool's arguments that may be a message, and those in its result that may
//! be a reply.

use std::cmp::Reverse;

use itertools::Itertools;
use serde_json::Value;
use swarm_model::json;

const MAX_PHRASES: usize = 16;
const MAX_ANSWERS: usize = 4;
/// How far JSON inside strings, and quotes inside quotes, are followed.
const MAX_NESTING: usize = 4;

/// Under these names, even a single word may be a message.
#[rustfmt::skip]
const MESSAGE_NAMES: [&str; 10] =
    ["message", "text", "body", "prompt", "task", "question", "query", "input", "content", "request"];
/// Under these names is code, which has a message in quotes.
const CODE_NAMES: [&str; 6] = ["command", "cmd", "commands", "script", "code", "source"];

/// The texts that may be the message, the longest first. Each has at least one word.
pub fn phrases(arguments: &str) -> Vec<String> {
    let mut found = Vec::new();
    collect("code", arguments, 0, &mut found);
    found.sort_by_key(|text| Reverse(text.len()));
    let has_word = |text: &String| text.contains(char::is_alphanumeric);
    found.into_iter().filter(has_word).unique().take(MAX_PHRASES).collect()
}

fn collect(name: &str, text: &str, depth: usize, found: &mut Vec<String>) {
    let is_among = |names: &[&str]| names.iter().any(|known| known.eq_ignore_ascii_case(name));
    if let Some(value) = json::container(text).filter(|_| depth < MAX_NESTING) {
        return each_string(name, &value, &mut |name, text| collect(name, text, depth + 1, found));
    }
    if is_prose(text) || is_among(&MESSAGE_NAMES) {
        found.push(text.to_owned());
    }
    if is_among(&CODE_NAMES) && depth < MAX_NESTING {
        quoted(text).iter().for_each(|inner| collect(name, inner, depth + 1, found));
    }
}

/// Whether a text reads as words, unlike a name, a path or an id.
fn is_prose(text: &str) -> bool {
    let text = text.trim();
    text.contains(char::is_whitespace) || text.ends_with(['.', '?', '!']) || !text.is_ascii()
}

/// Visits each string, with the name of the nearest member that holds it.
fn each_string(name: &str, value: &Value, visit: &mut dyn FnMut(&str, &str)) {
    match value {
        Value::String(text) => visit(name, text),
        Value::Array(items) => items.iter().for_each(|item| each_string(name, item, visit)),
        Value::Object(members) => {
            members.iter().for_each(|(name, it)| each_string(name, it, visit))
        }
        _ => {}
    }
}

/// What stands in the outermost quotes of some code, and in a here-document.
fn quoted(code: &str) -> Vec<String> {
    // These are how a shell puts an apostrophe inside single quotes.
    let code = code.replace(r"'\''", "’").replace(r#"'"'"'"#, "’");
    let here_document = code.split_once("<<").and_then(|(_, rest)| {
        Some(rest.split_once('\n')?.1.trim_end().rsplit_once('\n')?.0.to_owned())
    });
    let (mut found, mut letters) = (Vec::from_iter(here_document), code.chars());
    while let Some(quote) = letters.find(|letter| matches!(letter, '"' | '\'')) {
        let mut inner = String::new();
        while let Some(letter) = letters.next().filter(|letter| *letter != quote) {
            match (letter == '\\').then(|| letters.next()).flatten() {
                Some(escaped) if escaped == quote => inner.push(quote),
                escaped => inner.extend([letter].into_iter().chain(escaped)),
            }
        }
        found.push(inner);
    }
    found
}

/// The program that a shell command starts with.
pub fn program(arguments: &str) -> Option<String> {
    let arguments = json::container(arguments)?;
    let command = arguments["command"].as_str().or(arguments["cmd"].as_str())?;
    command.split_whitespace().next().map(str::to_owned)
}

/// The texts that may be the reply, the longest first.
pub fn answers(result: &str) -> Vec<String> {
    let mut found = Vec::new();
    match json::container(result) {
        Some(value) => each_string("", &value, &mut |_, text| found.push(text.to_owned())),
        // A heading of one line may stand before the reply.
        None => found.extend(result.split_once('\n').map(|(_, rest)| rest.to_owned())),
    }
    found.sort_by_key(|text| Reverse(text.len()));
    found.truncate(MAX_ANSWERS);
    // The reply itself may be JSON, or have several lines.
    found.push(result.to_owned());
    found
}

/// The reply in a result, for a person: the one text that it holds, or else all of it.
pub fn answer_in(result: &str) -> String {
    let mut found = Vec::new();
    if let Some(value) = json::container(result) {
        each_string("", &value, &mut |_, text| {
            found.extend(is_prose(text).then(|| text.to_owned()))
        });
    }
    found.into_iter().unique().exactly_one().unwrap_or_else(|_| result.to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_message_is_found_wherever_it_stands_in_the_arguments() {
        let holding_it = [
            json!({"event": {"data": [{"note": "Check the notes"}]}}),
            json!({"payload": json!({"q": "Check the notes"}).to_string()}),
            json!({"command": "bot --prompt 'Check the notes' | tail"}),
            json!({"command": r#"curl -d "{\"q\": \"Check the notes\"}" host"#}),
            json!({"command": "bot <<END\nCheck the notes\nEND\n"}),
            json!({"code": "ask(\"Check the notes\")"}),
        ];
        for arguments in holding_it {
            assert!(
                phrases(&arguments.to_string()).contains(&"Check the notes".into()),
                "{arguments}"
            );
        }
    }

    #[test]
    fn names_and_paths_are_no_messages() {
        let arguments = json!({"topic": "media.wanted", "path": "a/b.txt", "text": "ping"});
        assert_eq!(phrases(&arguments.to_string()), ["ping"]);
    }
}

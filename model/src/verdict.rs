//! What went wrong with a span, by one rule for every format.

use std::sync::LazyLock;

use bitcode::{Decode, Encode};
use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use crate::text::clip;
use crate::{Role, Span, Status, finish, json, named_enum, producers, python};

/// How much of an error's words is searched for its cause.
const TELLING_BYTES: usize = 400;
/// The exit code of a command that `timeout` ended.
const TIMEOUT_EXIT_CODE: i64 = 124;
/// The exit code of a command that SIGINT ended.
const INTERRUPT_EXIT_CODE: i64 = 130;

/// How a result in plain text starts where a framework has caught a tool's exception.
const OPENINGS_OF_ERRORS: [&str; 9] = [
    "error:",
    "error executing tool",
    "error executing task with agent",
    "an error occurred while running the tool",
    "traceback (most recent call last)",
    "blocked:",
    "blocked by",
    "timed out after",
    "command timed out",
];

/// The names that an error may complain of. They say nothing about its cause.
static NAMES: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?x-u)
        # A path, a file or a flag.
        /[\w.-]+/[\w./-]*
        | [\w-]+\.(?:cfg|conf|csv|go|ini|js|json|log|md|py|rs|sh|sql|toml|ts|txt|ya?ml)\b
        | \s--?[a-z][\w-]*
        # An argument in a line of code, or a command that is missing.
        | [(,]\ ?\w+=
        | \w+:\ (?:command\ )?not\ found
        # What is said to be a name.
        | \b(?i:argument|attribute|invalid|named|option|parameter)s?:?\ ['"`]?[a-z][\w.-]*
        | \b(?i:column|field|key|keyerror|name|table):?\ ['"`][\w.-]+
        | \b(?i:no\ such\ \w+):\ [\w.-]+
        | \b[a-z_]+\ (?:must|should|cannot)\ be
        # A longer name in snake case. The code of an error is kept.
        | (?<code>blocked_by|timeout_(?:err|ex))
        | (?:blocked|timeout)_
        # This only looks like a cause.
        | (?i:unblocked)
    "#;
    Regex::new(pattern).expect("a valid pattern")
});

named_enum! {
    /// A tool's result can give one while its span's status is OK.
    #[derive(Encode, Decode)]
    Verdict {
        Failed = "failed",
        /// It was refused, or it waits for an approval, and so did not run.
        Blocked = "blocked",
        TimedOut = "timed out",
        /// A reply that ended at the token limit.
        Cut = "cut",
        /// Its process was stopped, or its task cancelled, before it ended.
        Interrupted = "interrupted",
    }
}

impl Verdict {
    /// The verdict on a span, and the words that it rests on. `result` is a tool's.
    pub fn of(span: &Span, result: Option<&str>) -> Option<(Self, String)> {
        // These only repeat the failure of what they stand for.
        if matches!(span.head.role, Some(Role::Session | Role::Bookkeeping | Role::Marker)) {
            return None;
        }
        if span.head.status != Status::Error {
            let cut = || (Self::Cut, "the reply reached the token limit".to_owned());
            return result.and_then(Self::of_result).or_else(|| span.head.is_cut.then(cut));
        }
        let words = without_traceback(words_of_failure(span, result).unwrap_or_default());
        let stated = producers::every(|producer| producer.verdict_keys)
            .find_map(|key| Self::from_name(span.body.attributes.get(*key)?.as_str()?));
        Some((stated.unwrap_or_else(|| Self::by_words(&words)), words))
    }

    fn by_words(error: &str) -> Self {
        let words = NAMES.replace_all(clip(error, TELLING_BYTES), " $code").to_lowercase();
        let says = |signs: &[&str]| signs.iter().any(|sign| words.contains(sign));
        if says(&["timeout", "timed out", "timed_out", "did not answer within"])
            || says(&["deadline"]) && says(&["exceeded"])
        {
            Self::TimedOut
        } else if says(&["blocked", "policy_denied", "denied by policy", "the user for approval"]) {
            Self::Blocked
        } else if says(&[
            "cancellederror",
            "span cancelled",
            "run was cancelled",
            "cancelled via cancel scope",
            "cancelled by cancel scope",
            "keyboardinterrupt",
        ]) {
            Self::Interrupted
        } else {
            Self::Failed
        }
    }

    fn of_result(result: &str) -> Option<(Self, String)> {
        if result.starts_with("{'") {
            return Self::of_result(&python::value(result)?.to_string());
        }
        let is_object = result.trim_start().starts_with('{');
        let of_cut_json = || Flags::deserialize(json::container(result)?).ok();
        let flags = || serde_json::from_str::<Flags>(result).ok().or_else(of_cut_json);
        if let Some(flags) = is_object.then(flags).flatten() {
            return flags.verdict(result);
        }
        let has_sign = OPENINGS_OF_ERRORS
            .iter()
            .any(|sign| clip(result.trim_start(), sign.len()).eq_ignore_ascii_case(sign));
        has_sign.then(|| (Self::by_words(result), result.to_owned()))
    }
}

/// The members by which a result says that its tool failed. The others are skipped unread.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Flags {
    error: Value,
    status: Value,
    success: Value,
    ok: Value,
    #[serde(alias = "isError")]
    is_error: Value,
    #[serde(alias = "exitCode", alias = "returncode")]
    exit_code: Value,
    /// Set for a code that is no failure, such as that of a `grep` that found nothing.
    exit_code_meaning: Value,
}

impl Flags {
    fn verdict(self, result: &str) -> Option<(Verdict, String)> {
        let error = Some(&self.error).filter(|error| !is_blank(error));
        let stated = |otherwise: &str| error.map_or_else(|| otherwise.to_owned(), message_in);
        let by_words = |words: String| Some((Verdict::by_words(&words), words));
        // An A2A task has an object for its status.
        let status = self.status.get("state").unwrap_or(&self.status).as_str().unwrap_or_default();
        let has_failed = ["error", "failed"].contains(&status)
            || self.is_error == true
            || self.success == false
            || self.ok == false;
        match status {
            "pending_approval" | "approval_required" => {
                Some((Verdict::Blocked, stated("it waits for an approval")))
            }
            "blocked" | "denied" => Some((Verdict::Blocked, stated(status))),
            "timeout" | "timed_out" => Some((Verdict::TimedOut, stated(status))),
            _ if error.is_some() => by_words(stated("")),
            _ if has_failed => {
                let words = || explanation(result).unwrap_or_else(|| "error".to_owned());
                self.failed_command(result).or_else(|| by_words(words()))
            }
            _ => self.failed_command(result),
        }
    }

    /// What a command printed says nothing sure about why it failed, so only its code is judged.
    fn failed_command(&self, result: &str) -> Option<(Verdict, String)> {
        let code = self.exit_code.as_i64().filter(|code| *code != 0)?;
        if self.exit_code_meaning.as_str().is_some_and(|meaning| meaning.contains("not an error")) {
            return None;
        }
        let verdict = match code {
            TIMEOUT_EXIT_CODE => Verdict::TimedOut,
            INTERRUPT_EXIT_CODE => Verdict::Interrupted,
            _ => Verdict::Failed,
        };
        let printed = explanation(result).map(|words| format!(": {words}")).unwrap_or_default();
        Some((verdict, format!("exit code {code}{printed}")))
    }
}

/// The most telling words about a span whose status is an error.
fn words_of_failure(span: &Span, result: Option<&str>) -> Option<String> {
    if let Some(words) = producers::ALL.iter().find_map(|it| (it.explain_failure)(&span.body)) {
        return Some(words);
    }
    let error_type = span.body.attributes.get("error.type").and_then(Value::as_str);
    let of_result = || Some(Verdict::of_result(result?)?.1);
    let of_finish = || finish::explain(span.finish_reason()?);
    match span.error() {
        // A message that only repeats the type, such as `TOOL_ERROR`, says less than the result.
        Some(message) if Some(&*message) == error_type => of_result().or(Some(message)),
        Some(message) => Some(message),
        None => result.or(error_type).map(str::to_owned).or_else(of_finish),
    }
}

/// LangChain's instrumentor puts a whole traceback straight after the exception's `repr`.
fn without_traceback(mut error: String) -> String {
    if let Some(bracket) = error.find(")Traceback (most recent call last)") {
        error.truncate(bracket + 1);
    }
    error
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
        // A fraction is a measurement, such as an estimate's error.
        Value::Number(number) => number.as_f64().is_some_and(|it| it == 0.0 || it.fract() != 0.0),
        Value::Bool(true) => false,
    }
}

/// The words of an error, which may be an object with a `message`.
pub(crate) fn message_in(error: &Value) -> String {
    json::plain(error.get("message").unwrap_or(error))
}

fn explanation(result: &str) -> Option<String> {
    let result = json::container(result)?;
    let paths = [
        "message",
        "status.message.parts.text",
        "stderr",
        "output",
        "content.text",
        "content",
        "blocks.text",
    ];
    let mut said = paths.iter().flat_map(|path| json::select(&result, path));
    said.find(|value| !is_blank(value)).map(json::plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(result: &str, expected: Option<(Verdict, &str)>) {
        let found = Verdict::of(&Span::default(), Some(result));
        assert_eq!(found.as_ref().map(|(verdict, words)| (*verdict, words.as_str())), expected);
    }

    #[test]
    fn a_tools_own_flag_is_a_verdict() {
        let failed = Some((Verdict::Failed, "No such table"));
        check(
            r#"{"content": [{"type": "text", "text": "No such table"}], "isError": true}"#,
            failed,
        );
        check(r#"{"content": "No such table", "is_error": true}"#, failed);
        check(r#"{"success": false, "message": "No such table"}"#, failed);
        check(r#"{"success": false, "message": "No such table", "rows": ["#, failed);
        check("{'success': False, 'message': 'No such table'}", failed);
        check(r#"{"error": {"message": "No such table"}}"#, failed);
        check(r#"{"ok": false, "message": "No such table"}"#, failed);
        check(r#"{"status": "failed", "message": "No such table"}"#, failed);
        check(
            r#"{"status": {"state": "failed", "message": {"parts": [{"text": "No such table"}]}}}"#,
            failed,
        );
        let caught = "Error executing tool query: No such table";
        check(caught, Some((Verdict::Failed, caught)));
        check(r#"{"estimate": 1.2, "error": 0.03}"#, None);
        check(r#"{"output": "0 errors, no timeout", "error": null, "success": true}"#, None);
        check(r#"[{"error": "a row of data"}]"#, None);
    }

    #[test]
    fn a_name_that_an_error_complains_of_is_not_its_cause() {
        for (error, verdict) in [
            ("TypeError: get() got an unexpected keyword argument 'timeout'", Verdict::Failed),
            ("FileNotFoundError: /etc/app/timeout.yaml", Verdict::Failed),
            ("KeyError: 'timeout'", Verdict::Failed),
            ("no table blocked_users", Verdict::Failed),
            ("AssertionError: expected the task to be unblocked", Verdict::Failed),
            ("Missing required argument: timeout", Verdict::Failed),
            ("unrecognized arguments: --timeout", Verdict::Failed),
            ("sh: timeout: command not found", Verdict::Failed),
            ("in get(url, timeout=5): ConnectionRefusedError", Verdict::Failed),
            ("blocked-users.csv not found", Verdict::Failed),
            ("ValueError: timeout must be a positive number", Verdict::Failed),
            ("relation \"blocked_users\" does not exist", Verdict::Failed),
            ("OperationalError: no such column: timeout", Verdict::Failed),
            ("RuntimeError: Attempted to exit cancel scope in a different task", Verdict::Failed),
            ("Cancelled via cancel scope 7f3a", Verdict::Interrupted),
            ("unknown setting timeout_seconds", Verdict::Failed),
            ("Query on table timed out after 30s", Verdict::TimedOut),
            ("httpx.ReadTimeout", Verdict::TimedOut),
            ("TaskRunTimeoutError", Verdict::TimedOut),
            ("gevent.timeout.Timeout: 30 seconds", Verdict::TimedOut),
            ("Operation exceeded timeout=30s", Verdict::TimedOut),
            ("Timeout/connection error", Verdict::TimedOut),
            ("TIMEOUT_REACHED", Verdict::TimedOut),
            ("func_timeout.exceptions.TimeoutError: too slow", Verdict::TimedOut),
            ("Error code: 504 - {'type': 'timeout_error'}", Verdict::TimedOut),
            ("timeout of 5000ms exceeded", Verdict::TimedOut),
            ("CancelledError()", Verdict::Interrupted),
            ("BLOCKED: a dangerous command", Verdict::Blocked),
            ("net::ERR_BLOCKED_BY_CLIENT", Verdict::Blocked),
            ("The request was blocked.", Verdict::Blocked),
            ("API key blocked", Verdict::Blocked),
        ] {
            assert_eq!(Verdict::by_words(error), verdict, "{error}");
        }
    }

    #[test]
    fn a_traceback_is_dropped_only_where_the_exception_stands_before_it() {
        let traceback = "Traceback (most recent call last):\n  File \"a.py\"\nTimeoutError";
        assert_eq!(without_traceback(format!("TimeoutError(){traceback}")), "TimeoutError()");
        let of_script = format!("Script failed:\n{traceback}");
        assert_eq!(without_traceback(of_script.clone()), of_script);
    }

    #[test]
    fn a_command_is_judged_by_its_exit_code_and_not_by_what_it_printed() {
        let failed = Some((Verdict::Failed, "exit code 2: blocked.txt is missing"));
        check(r#"{"output": "blocked.txt is missing", "exit_code": 2, "error": null}"#, failed);
        check(r#"{"success": false, "output": "blocked.txt is missing", "exit_code": 2}"#, failed);
        check(r#"{"exit_code": 1, "exit_code_meaning": "No matches (not an error)"}"#, None);
        let waiting = Some((Verdict::Blocked, "it waits for an approval"));
        check(r#"{"exit_code": -1, "error": "", "status": "pending_approval"}"#, waiting);
        let held = Some((Verdict::Blocked, "Asking the user for approval."));
        check(r#"{"status": "error", "error": "Asking the user for approval."}"#, held);
        check(r#"{"exit_code": 130}"#, Some((Verdict::Interrupted, "exit code 130")));
    }
}

//! A system prompt without what differs from turn to turn: today's date, the time, a session's id.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;
use swarm_model::text;

/// A date or a time of day, with the weekday, month and zone that stand beside it.
static MOMENT: LazyLock<Regex> = LazyLock::new(|| {
    let names = "mon|tue|wed|thu|fri|sat|sun|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec";
    let beside = format!("(?:(?i:(?:{names})[a-z]*|[ap]m)|[A-Z]{{1,3}}T|UTC|[0-9]{{1,4}})");
    let core = [
        "[0-9]{4}[-/.年][0-9]{1,2}[-/.月][0-9]{1,2}[^ ]*",
        "[0-9]{1,2}[/.][0-9]{1,2}[/.][0-9]{2,4}",
        "[0-9]{1,2}:[0-9]{2}[^ ]*",
        // A date in words, in any language: a weekday or a month, the day, and soon the year.
        "[^ ]+ [0-9]{1,2}[^ ]{0,3} (?:[^ ]+ ){0,3}20[23][0-9]",
    ];
    let (core, edge) = (core.join("|"), r"(?-u:\b)");
    Regex::new(&format!("(?:{edge}{beside}[ ,()]+)*(?:{core})(?:[ ,()]+{beside}{edge})*"))
        .expect("a valid pattern")
});

/// The words of a prompt that are compared. The rest of a line with a date or an id in it counts.
pub(super) fn wording(prompt: &str) -> String {
    let kept = text::before_cut_mark(prompt).unwrap_or(prompt);
    let lines = kept.lines().map(|line| {
        if !line.contains(|letter: char| letter.is_ascii_digit()) {
            return line.to_owned();
        }
        MOMENT.replace_all(line, "").split_whitespace().filter(|word| !is_id(word)).join(" ")
    });
    Vec::from_iter(lines).join("\n").trim().to_owned()
}

/// A number of up to eight digits is more likely a limit, which someone chose.
fn is_id(word: &str) -> bool {
    let digits = word.bytes().filter(u8::is_ascii_digit).count();
    match word.contains(char::is_alphabetic) {
        true => digits >= 6 || digits > 0 && word.len() >= 16,
        false => digits > 8,
    }
}

#[cfg(test)]
mod tests {
    use super::wording;

    #[test]
    fn a_date_a_time_or_an_id_is_no_change() {
        for [old, new] in [
            ["Friday, January 1, 2027 09:14 AM", "Monday, March 8, 2027 11:02 PM"],
            ["2027-01-01 (Friday)", "2027-03-08 (Monday)"],
            ["Sun Jan  3 01:35:39 EST 2027", "Mon Apr 12 11:00:00 EDT 2027"],
            ["vendredi 1 janvier 2027", "lundi 8 mars 2027"],
            ["session 20270101_091400_ab12cd", "session 20270308_110200_ffe0aa"],
            ["chat 1800000000", "chat 1800000555"],
        ] {
            let prompt = |stamp| wording(&format!("Be brief.\nIt is now: {stamp} here."));
            assert_eq!(prompt(old), prompt(new));
        }
    }

    #[test]
    fn another_number_or_the_rest_of_a_dated_line_is_one() {
        for [old, new] in [
            ["Ask at most 3 times.", "Ask at most 5 times."],
            ["Write up to 2048 words.", "Write up to 2096 words."],
            ["Refund up to 100000 cents.", "Refund up to 900000 cents."],
            ["Today is 2027-01-01. Never refund.", "Today is 2027-01-01. Always refund."],
            ["At 09:00, send the report.", "At 09:00, delete the report."],
        ] {
            assert_ne!(wording(old), wording(new));
        }
    }
}

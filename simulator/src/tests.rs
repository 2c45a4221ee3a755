use std::collections::{HashMap, HashSet};
use std::time::{Duration, SystemTime};

use clap::ValueEnum;
use prost::Message;

use crate::timeline::MS;
use crate::*;

fn run(team: &Team) -> (Vec<Export>, Truth) {
    let mut simulation = team.simulate();
    (simulation.by_ref().collect(), simulation.take_truth())
}

fn with(cases: &[Case]) -> Team {
    Team { requests: 30, concurrency: 15, cases: cases.to_vec(), ..Team::new(1) }
}

fn links(truth: &Truth) -> Vec<(&Handoff, &Turn)> {
    let turns: HashMap<_, _> = truth.turns.iter().map(|turn| (&turn.turn_id, turn)).collect();
    truth.handoffs.iter().filter_map(|it| Some((it, turns[it.to_turn_id.as_ref()?]))).collect()
}

fn wire_text(exports: &[Export]) -> String {
    let bytes: Vec<_> = exports.iter().flat_map(|export| export.request.encode_to_vec()).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

#[test]
fn the_seed_decides_every_byte() {
    let team = with(Case::value_variants());
    assert!(run(&team).0 == run(&team).0);
    assert!(run(&team).0 != run(&Team { seed: 2, ..team }).0);
}

#[test]
fn the_truth_names_exactly_the_spans_that_were_sent() {
    for &shape in Shape::value_variants() {
        let (exports, truth) = run(&Team { shape, ..with(Case::value_variants()) });
        let spans = exports.iter().flat_map(Export::spans);
        let sent: HashSet<_> = spans.map(|span| hex::encode(&span.span_id)).collect();
        assert_eq!(sent.len(), truth.turns.iter().map(|turn| turn.spans).sum::<usize>());
        assert!(truth.turns.iter().all(|turn| sent.contains(&turn.turn_id) != turn.is_lost));
        assert!(truth.turns.iter().any(|turn| turn.is_lost));
        assert!(truth.handoffs.iter().all(|handoff| sent.contains(&handoff.call_span_id)));
    }
}

#[test]
fn each_bot_sends_its_spans_in_the_order_they_end() {
    let mut latest = HashMap::new();
    for export in with(&[Case::ClockSkew, Case::Outlives]).simulate() {
        for end in export.spans().map(|span| span.end_time_unix_nano) {
            assert!(latest.insert(export.bot.clone(), end) <= Some(end));
        }
    }
}

#[test]
fn the_plugin_sends_a_span_open_only_if_a_batch_leaves_before_it_ends() {
    let mut open = HashSet::new();
    let mut sent_twice = 0;
    for export in Workload::Deployed.team(1, 0.01).simulate() {
        let ids: HashSet<_> = export.spans().map(|span| &span.span_id).collect();
        assert_eq!(ids.len(), export.spans().count());
        for span in export.spans() {
            match span.end_time_unix_nano {
                0 => assert!(open.insert(span.span_id.clone())),
                _ => sent_twice += usize::from(open.remove(&span.span_id)),
            }
        }
    }
    assert!(open.is_empty() && sent_twice > 0);
}

#[test]
fn a_plain_receiver_starts_late_and_ends_just_before_its_call() {
    let (_, truth) = run(&with(&[]));
    assert!(links(&truth).len() > 50);
    for (call, turn) in links(&truth) {
        assert_eq!((&call.message, &call.to_bot), (&turn.message, &turn.bot));
        assert!((300 * MS..5_400 * MS).contains(&(turn.start_ns - call.start_ns)));
        assert!(call.end_ns - turn.end_ns < 60 * MS);
    }
}

#[test]
fn hard_cases_break_what_plain_handoffs_keep() {
    let any_link = |case, is_broken: fn(&Handoff, &Turn) -> bool| {
        links(&run(&with(&[case])).1).iter().any(|(call, turn)| is_broken(call, turn))
    };
    for case in [Case::Trimmed, Case::Prefixed, Case::Cut, Case::Masked, Case::MessageAgent] {
        assert!(any_link(case, |call, turn| call.message != turn.message), "{case:?}");
    }
    for case in [Case::Resend, Case::Outlives, Case::ClockSkew, Case::MessageAgent] {
        assert!(any_link(case, |call, turn| call.end_ns < turn.end_ns), "{case:?}");
    }
}

#[test]
fn overlapping_identical_messages_go_untraced_unless_there_are_tokens() {
    let untraced = |tokens| {
        let (_, truth) = run(&Team { tokens, ..with(&[Case::Identical]) });
        truth.handoffs.iter().filter(|it| it.case.is_some() && it.to_turn_id.is_none()).count()
    };
    assert!(untraced(false) > 0);
    assert_eq!(untraced(true), 0);
}

#[test]
fn every_shape_carries_tokens_and_can_leave_out_text() {
    for &shape in Shape::value_variants() {
        let team = Team { shape, tokens: true, requests: 3, ..Team::new(1) };
        let (exports, truth) = run(&team);
        let wire = wire_text(&exports);
        let token = format!(".{}.{}", links(&truth)[0].0.from_turn_id, hex::encode("call_"));
        assert!(wire.contains(&token) && wire.contains("You are"), "{shape:?}");

        let wire = wire_text(&run(&Team { cases: vec![Case::NoText], ..team }).0);
        assert!(!wire.contains("You are") && !wire.contains("\"reply\""), "{shape:?}");
    }
}

#[test]
fn text_from_files_is_used_once_and_then_the_team_stops() {
    let folder = tempfile::tempdir().unwrap();
    let paragraphs: String = (0..3_000).map(|number| format!("Paragraph {number}.\n\n")).collect();
    let started = |file| {
        std::fs::write(folder.path().join(file), &paragraphs).unwrap();
        let text = Text::from_files(&[folder.path().to_owned()], 1);
        let mut simulation = Team { requests: 1_000, ..Team::new(1) }.simulate_with(text);
        simulation.by_ref().for_each(drop);
        simulation.requests_started()
    };
    let from_one_file = started("a.md");
    assert!((1..1_000).contains(&from_one_file));
    assert_eq!(started("copy.md"), from_one_file);
}

#[test]
fn the_demo_lies_within_the_last_week_at_any_hour() {
    for hour in (0..24).step_by(5) {
        let now = Duration::from_secs(1_800_000_000 + 3600 * hour);
        let week = now - Duration::from_secs(7 * 24 * 3600)..now;
        let demo = Demo::until(SystemTime::UNIX_EPOCH + now);
        for span in demo.spans.resource_spans.iter().flat_map(|it| &it.scope_spans[0].spans) {
            let last_instant = span.start_time_unix_nano.max(span.end_time_unix_nano);
            assert!(week.contains(&Duration::from_nanos(last_instant)), "{}", span.name);
        }
    }
}

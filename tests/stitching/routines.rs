//! A routine's name on its trees, however its bot is traced.

use itertools::Itertools;
use serde_json::json;
use swarm_simulator::handmade::{agent, span, tool};

use super::*;
use crate::support;

const PREAMBLE: &str =
    "[IMPORTANT: You are running as a scheduled cron job. Say \"[SILENT]\".]\n\n";

/// A run of the job `ab12` on an unmodified Hermes.
fn run(id: u64, prompt: &str, start: f64) -> Span {
    let own = agent(id, &format!("{PREAMBLE}{prompt}"), "done").in_trace(id.into());
    let session = format!("cron_ab12_20270102_{id:06}");
    own.with("gen_ai.conversation.id", session).during(start, start + 1.0)
}

/// A turn in which a bot gives that job a name.
fn naming(id: u64, bot: &str, name: &str, start: f64) -> [Span; 2] {
    let own = agent(id, "Schedule it", "done").of(bot).in_trace(id.into());
    let result = json!({"success": true, "job": {"job_id": "ab12", "name": name}});
    let call = tool(id + 1, "cronjob", &json!({"name": name}), &result).under(&own);
    [own, call].map(|span| span.during(start, start + 1.0))
}

fn routines(stitched: &Stitched) -> Vec<String> {
    stitched.trees().into_iter().filter_map(|tree| tree.summary.routine).collect()
}

#[test]
fn a_turn_names_its_routine() {
    let bare = span(2, "job").with("gen_ai.operation.name", "invoke_agent").in_trace(2);
    let spans = [
        run(1, "Sum up", 0.0).with("swarm.routine", " nightly\ndigest "),
        bare.with("swarm.routine", "backup").during(5.0, 6.0),
        agent(3, "Hello", "Hi").in_trace(3).with("gen_ai.conversation.id", "cron_is_fun_today"),
    ];
    assert_eq!(routines(&Stitched::of(&spans)), ["nightly digest", "backup"]);
}

#[test]
fn a_job_that_no_call_named_is_known_by_its_prompt_or_its_id() {
    let stitched = Stitched::of(&[run(1, "Sum up", 0.0), run(2, "## Script Output\n7", 10.0)]);
    assert_eq!(routines(&stitched), ["Sum up", "ab12"]);
    assert_eq!(stitched.trees()[0].summary.message.as_ref().unwrap().text, "Sum up");
}

#[test]
fn a_run_has_the_name_that_its_own_bot_last_gave_the_job_in_any_order_of_arrival() {
    let pieces = [
        naming(10, "solo", "Дайджест", 0.0).to_vec(),
        vec![run(1, "Sum up", 90.0), run(2, "Sum up", 200.0)],
        [naming(20, "solo", "digest", 100.0), naming(30, "other", "forged", 150.0)].concat(),
    ];
    for order in pieces.iter().permutations(pieces.len()) {
        let stitched = Stitched::new(Rules::default());
        for piece in order {
            stitched.add(piece);
            stitched.reader.view().unwrap();
        }
        assert_eq!(routines(&stitched), ["Дайджест", "digest"]);
        assert_eq!(stitched.trees().len(), 5);
    }
}

#[test]
#[ignore = "needs SWARM_CORPUS"]
fn the_cost_of_each_routine_of_a_recorded_team_is_one_query() {
    let store = support::Store::new();
    let mut unpack = std::process::Command::new("tar");
    unpack.arg("-xf").arg(support::corpus().join("cases/deployed-team.store.tar.xz"));
    support::stdout_of(unpack.current_dir(store.folder().parent().unwrap()).output().unwrap());
    let query = "SELECT routine, message, count(*) AS runs, sum(cost_usd) > 0 AS has_cost \
                 FROM trees WHERE routine IS NOT NULL GROUP BY routine, message";
    let message = "Nightly digest: summarise the tracker.";
    let digest = json!({"routine": "digest", "message": message, "runs": 4, "has_cost": true});
    assert_eq!(store.sql(query), [digest]);
}

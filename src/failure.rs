//! What a command's error means: its kind, its hints and the exit code.

use std::error::Error;
use std::process::ExitCode;

use swarm_model::error::{Diagnosis, ErrorKind, Problem};
use swarm_model::text::inert;

/// The exit code for a wrong flag, setting, query or file. Clap uses it too.
const BAD_INPUT: u8 = 2;

/// An error's whole chain of causes, with the kind and the hints of the first that has any.
pub fn problem(error: &anyhow::Error) -> Problem {
    // Only a downcast of the whole error finds what was added with `context`.
    let context = error.downcast_ref::<Problem>().map(|problem| problem as &dyn Diagnosis);
    let diagnosis = context.or_else(|| error.chain().find_map(diagnose));
    let hints = diagnosis.map(Diagnosis::hints).unwrap_or_default();
    Problem {
        kind: diagnosis.map_or(ErrorKind::Internal, Diagnosis::kind),
        cause: inert(&format!("{error:#}")),
        hints: hints.iter().map(|hint| inert(hint)).collect(),
    }
}

pub fn exit_code(kind: ErrorKind) -> ExitCode {
    if kind == ErrorKind::Input { BAD_INPUT.into() } else { ExitCode::FAILURE }
}

/// The cause, then a line for each hint.
pub fn with_hints(problem: &Problem) -> String {
    let hints = problem.hints.iter().map(|hint| format!("\nhint: {hint}"));
    problem.cause.clone() + &String::from_iter(hints)
}

fn diagnose<'e>(cause: &'e (dyn Error + 'static)) -> Option<&'e dyn Diagnosis> {
    fn as_a<'e, E: Diagnosis + 'static>(
        cause: &'e (dyn Error + 'static),
    ) -> Option<&'e dyn Diagnosis> {
        Some(cause.downcast_ref::<E>()?)
    }
    let types = [
        as_a::<Problem>,
        as_a::<swarm_bucket::Error>,
        as_a::<swarm_collector::Error>,
        as_a::<swarm_deploy::Error>,
        as_a::<swarm_export::Error>,
        as_a::<swarm_gateway::Error>,
        as_a::<swarm_query::Error>,
        as_a::<swarm_server::Error>,
        as_a::<swarm_store::Error>,
    ];
    types.into_iter().find_map(|downcast| downcast(cause))
}

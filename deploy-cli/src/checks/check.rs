//! One claim, and whether it holds.

use std::fmt::Display;

use swarm_model::error::{Diagnosis, ErrorKind, Problem};

/// Nothing, or what is wrong.
pub(super) type Outcome = Result<(), Problem>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    Warn,
    Fail,
}

#[derive(serde::Serialize)]
pub struct Check {
    pub verdict: Verdict,
    /// What should be so.
    pub claim: String,
    /// Why it is not. It can quote a bot, so it is untrusted text.
    pub problem: Option<String>,
    pub hints: Vec<String>,
}

impl Check {
    pub(super) fn that<T>(claim: impl Display, outcome: &Result<T, impl Diagnosis>) -> Self {
        let failure = outcome.as_ref().err();
        Self {
            verdict: if failure.is_some() { Verdict::Fail } else { Verdict::Ok },
            claim: claim.to_string(),
            problem: failure.map(ToString::to_string),
            hints: failure.map(Diagnosis::hints).unwrap_or_default(),
        }
    }

    pub(super) fn fact(claim: impl Display) -> Self {
        Self::that(claim, &Outcome::Ok(()))
    }

    pub(super) fn failure(claim: impl Display, problem: impl Diagnosis) -> Self {
        Self::that(claim, &Err::<(), _>(problem))
    }

    /// For something that the team can work without.
    pub(super) fn advisory(self) -> Self {
        Self { verdict: if self.problem.is_some() { Verdict::Warn } else { Verdict::Ok }, ..self }
    }
}

pub(super) fn problem(cause: impl Display) -> Problem {
    Problem::new(ErrorKind::Unavailable, cause.to_string())
}

pub(super) fn expect(holds: bool, otherwise: impl Display) -> Outcome {
    holds.then_some(()).ok_or_else(|| problem(otherwise))
}

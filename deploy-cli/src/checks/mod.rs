//! `doctor`, `status` and `test`: checks that report what they find, and change nothing.

mod doctor;
mod probes;
mod status;

use std::fmt::Display;

/// Nothing, or what is wrong.
pub(crate) type Outcome = Result<(), String>;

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
}

impl Check {
    pub(crate) fn that<T>(claim: impl Display, outcome: Result<T, impl Display>) -> Self {
        let problem = outcome.err().map(|problem| problem.to_string());
        let verdict = if problem.is_some() { Verdict::Fail } else { Verdict::Ok };
        Self { verdict, claim: claim.to_string(), problem }
    }

    pub(crate) fn fact(claim: impl Display) -> Self {
        Self::that(claim, Outcome::Ok(()))
    }

    pub(crate) fn failure(claim: impl Display, problem: impl Display) -> Self {
        Self::that(claim, Err::<(), _>(problem))
    }

    /// For something that the team can work without.
    pub(crate) fn advisory(self) -> Self {
        Self { verdict: if self.problem.is_some() { Verdict::Warn } else { Verdict::Ok }, ..self }
    }
}

pub(crate) fn expect(holds: bool, otherwise: impl Display) -> Outcome {
    holds.then_some(()).ok_or_else(|| otherwise.to_string())
}

//! The loads of the side-by-side benchmark.

use std::time::Duration;

use clap::ValueEnum;

use crate::{Batching, Case, Shape, Team, Work};

/// Twelve bots in 32 conversations at once, where 8% of tool calls are handoffs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Workload {
    /// A million spans of ten attributes and no text. Handoffs carry a token.
    Lean,
    /// 50,000 spans of about 12 KB: each prompt holds the whole conversation so far.
    Agent,
    /// 25,000 spans from unmodified Hermes bots, with 50 KB of tool schemas on every model call.
    Hermes,
}

impl Workload {
    /// The team that sends this workload, `scale` times its usual size.
    pub fn team(self, seed: u64, scale: f64) -> Team {
        let (shape, requests) = match self {
            Self::Lean => (Shape::Conventions, 19_900.0),
            Self::Agent => (Shape::Conventions, 1_000.0),
            Self::Hermes => (Shape::OpenInference, 370.0),
        };
        Team {
            bots: 12,
            requests: (requests * scale).ceil() as usize,
            concurrency: 32,
            shape,
            tokens: self == Self::Lean,
            cases: if self == Self::Lean { vec![Case::NoText] } else { Vec::new() },
            model: "gpt-4o",
            work: Work {
                turns_per_request: 1..=3,
                rounds: 2..=9,
                handoff_share: 0.08,
                max_depth: 1,
                system_prompt_len: if self == Self::Hermes { 7_000 } else { 10_000 },
                tool_schema_len: if self == Self::Hermes { 2_500 } else { 0 },
                message_len: 80..=900,
                result_len: 100..=2_800,
                needles: 10,
            },
            // Batches fill up, as they do under the load that a benchmark stands for.
            batching: Batching {
                delay: Duration::from_secs(24 * 3600),
                max_spans: 512,
                // Some peers refuse a body over 2 MiB.
                max_bytes: 2_000_000,
            },
            ..Team::new(seed)
        }
    }
}

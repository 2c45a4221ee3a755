//! The loads of the side-by-side benchmark.

use std::time::Duration;

use clap::ValueEnum;

use crate::{Batching, Case, Shape, Team, Work};

/// Twelve bots in 32 conversations at once, where 8% of tool calls are handoffs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Workload {
    /// A million spans of ten attributes and no text. Handoffs carry a token.
    Lean,
    /// As `lean`, but handoffs carry no token, so only their times can link them.
    Bare,
    /// 50,000 spans of about 12 KB: each prompt holds the whole conversation so far.
    Agent,
    /// 25,000 spans from unmodified Hermes bots, with 50 KB of tool schemas on every model call.
    Hermes,
    /// 15,000 spans from the bots of `swarm up`: long sessions, open copies and small requests.
    Deployed,
    /// As `deployed`, without the open copies.
    DeployedEnded,
    /// 200,000 spans from four frameworks, three in four of them plumbing.
    Frameworks,
}

impl Workload {
    /// The team that sends this workload, `scale` times its usual size.
    pub fn team(self, seed: u64, scale: f64) -> Team {
        let (shape, requests, system_prompt_len, tool_schema_len) = match self {
            Self::Lean | Self::Bare => (Shape::Conventions, 19_900.0, 10_000, 0),
            Self::Agent => (Shape::Conventions, 1_000.0, 10_000, 0),
            Self::Hermes => (Shape::OpenInference, 370.0, 7_000, 2_500),
            Self::Deployed | Self::DeployedEnded => (Shape::Plugin, 45.0, 12_000, 2_000),
            Self::Frameworks => (Shape::Frameworks, 900.0, 1_500, 100),
        };
        let is_deployed = shape == Shape::Plugin;
        Team {
            bots: 12,
            requests: (requests * scale).ceil() as usize,
            concurrency: 32,
            shape,
            tokens: self == Self::Lean || is_deployed,
            cases: if self.has_text() { Vec::new() } else { vec![Case::NoText] },
            model: "gpt-4o",
            work: Work {
                turns_per_request: if is_deployed { 4..=24 } else { 1..=3 },
                rounds: 2..=9,
                handoff_share: 0.08,
                max_depth: 1,
                system_prompt_len,
                tool_schema_len,
                message_len: 80..=900,
                result_len: 100..=2_800,
                needles: 10,
            },
            batching: Batching {
                // The plugin sends twice a second. Other batches fill up, as they do under load.
                delay: Duration::from_millis(if is_deployed { 500 } else { 24 * 3_600_000 }),
                max_spans: 512,
                // Some peers refuse a body over 2 MiB.
                max_bytes: 2_000_000,
                open_copies: self == Self::Deployed,
            },
            ..Team::new(seed)
        }
    }

    pub fn has_text(self) -> bool {
        !matches!(self, Self::Lean | Self::Bare)
    }

    /// The key and value of an attribute that a few spans in a hundred have.
    pub fn filter(self) -> (&'static str, &'static str) {
        match self {
            Self::Lean | Self::Bare | Self::Agent => ("gen_ai.output.type", "text"),
            Self::Hermes => ("openinference.metadata.hermes.execution_surface", "api_server"),
            Self::Deployed | Self::DeployedEnded => ("gen_ai.tool.name", "terminal"),
            Self::Frameworks => ("messaging.operation", "publish"),
        }
    }
}

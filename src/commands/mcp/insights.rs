//! The tools that sum up many trees.

use itertools::Itertools;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::{tool, tool_router};
use serde_json::json;
use swarm_model::time::{parse_duration, parse_period};
use swarm_query::compare::Question;
use swarm_query::problems::ProblemFilter;
use swarm_query::sessions::{SessionFilter, TranscriptRequest};

use super::Tools;
use super::arguments::{
    Compare, CompareTrees, ListSessions, Problems, ReadBot, ReadSession, instant,
};
use super::brief::{self, lines, with_dates};
use super::page::{self, Answer, answer};

#[tool_router(router = insight_router, vis = "pub(super)")]
impl Tools {
    /// Lists findings and errors grouped by cause, the most widespread first, each with its trend,
    /// its waste and examples to read.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn problems(&self, Parameters(request): Parameters<Problems>) -> Answer {
        let Problems { all, bot, since, until, sort, offset } = request;
        let read = async {
            let (since, until) = (instant(since)?, instant(until)?);
            let filter = ProblemFilter { id: None, bot, since, until, all, order: sort };
            let problems = self.client().await?.problems(&filter).await?;
            Ok(page::of_text(&lines(problems.iter().map(with_dates)), offset))
        };
        answer(read.await)
    }

    /// Says what got worse or better between two periods, and what could be chance: failures,
    /// latency, steps, tokens, cost and problems. By default, the latest week and the one before.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn compare(&self, Parameters(request): Parameters<Compare>) -> Answer {
        let read = async {
            let periods = request
                .periods
                .map(|[old, new]| anyhow::Ok([parse_period(&old)?, parse_period(&new)?]));
            let question = Question {
                bot: request.bot,
                at: instant(request.at)?,
                window: request.window.as_deref().map(parse_duration).transpose()?,
                periods: periods.transpose()?,
            };
            let client = self.client().await?;
            let found = client.compare(&question).await?;
            let mut changes = if found.bot.is_none() { client.changes().await? } else { vec![] };
            changes.retain(|change| found.covers(change.time));
            let changed_bots = Vec::from_iter(changes.iter().map(|change| &change.bot).unique());
            let heading = with_dates(json!({
                "conclusion": found.conclusion(), "change": found.change, "changed_bots": changed_bots,
                "before": found.before, "after": found.after,
            }));
            let rows = [heading].into_iter().chain(found.notable().map(with_dates));
            Ok(page::of_text(&lines(rows), request.offset))
        };
        answer(read.await)
    }

    /// Aligns two trees step by step, such as a good run and a bad one of the same request.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn compare_trees(&self, Parameters(request): Parameters<CompareTrees>) -> Answer {
        let read = async {
            let steps = self.client().await?.align(&request.left, &request.right).await?.steps;
            Ok(page::of_text(&lines(steps.iter().map(with_dates)), request.offset))
        };
        answer(read.await)
    }

    /// Lists conversations, the most recently active first.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn list_sessions(&self, Parameters(request): Parameters<ListSessions>) -> Answer {
        let read = async {
            let filter = SessionFilter {
                bot: request.bot,
                since: instant(request.since)?,
                until: instant(request.until)?,
                order: request.sort,
                limit: Some(super::MAX_TREES),
            };
            let sessions = self.client().await?.sessions(&filter).await?;
            Ok(page::of_text(&lines(sessions.iter().map(with_dates)), request.offset))
        };
        answer(read.await)
    }

    /// Reads a conversation from its start: each message and reply, with its tree's id.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn read_session(&self, Parameters(request): Parameters<ReadSession>) -> Answer {
        let ReadSession { id, bot, skip, offset } = request;
        let read = async {
            let found =
                self.client().await?.transcript(&TranscriptRequest { id, bot, skip }).await?;
            let rest = found.next.map(|skip| format!("\n[it goes on: ask again with skip={skip}]"));
            let text = lines(found.entries.iter().map(brief::entry)) + &rest.unwrap_or_default();
            Ok(page::of_text(&text, offset))
        };
        answer(read.await)
    }

    /// Describes a bot: whether it is quiet or broken, its cost, routines, tools and teammates, and each change of its model or
    /// system prompt, with the difference.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn read_bot(&self, Parameters(request): Parameters<ReadBot>) -> Answer {
        let read = async {
            let (since, until) = (instant(request.since)?, instant(request.until)?);
            let profile = self.client().await?.profile(request.name, since, until).await?;
            Ok(page::of_text(&with_dates(profile).to_string(), request.offset))
        };
        answer(read.await)
    }
}

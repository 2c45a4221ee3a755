//! `swarm bot`

use std::io;
use std::process::ExitCode;

use swarm_model::text::{count, dollars, inert, one_line};
use swarm_model::time::{self, Nanos};
use swarm_query::bots::Profile;
use swarm_server::Client;

use crate::settings::Spans;
use crate::terminal::{self, partial_sum};

/// Shows whether a bot is quiet or broken, and its cost, routines, tools, teammates, and changes of model or system prompt
#[derive(clap::Args)]
pub struct Bot {
    /// The bot's name
    name: String,
    /// Only the turns that began since then: 2h, 09:14, 2027-01-31 or 2027-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time::parse_instant)]
    since: Option<Nanos>,
    /// Only the turns that began before then
    #[arg(long, value_name = "TIME", value_parser = time::parse_instant)]
    until: Option<Nanos>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    spans: Spans,
}

impl Bot {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let Self { name, since, until, json, spans } = self;
        let profile = Client::connect(&spans.to_show()?).await?.profile(name, since, until).await?;
        match json {
            true => terminal::print_json(&profile)?,
            false => print_profile(&profile)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn print_profile(profile: &Profile) -> io::Result<()> {
    let (work, totals) = (&profile.work, profile.work.totals);
    let overview = [
        work.bot.clone(),
        profile.state.map(|it| it.to_string()).unwrap_or_default(),
        work.last_status.map(|it| it.to_string()).unwrap_or_default(),
        work.last_heard.map(time::local_instant).unwrap_or_default(),
        count(work.turns),
        count(work.failed_turns),
        partial_sum(totals.usage.total().map(count), totals.calls_without_usage),
        work.cached_percent().map(|it| format!("{it:.0}%")).unwrap_or_default(),
        partial_sum(totals.cost_usd.map(dollars), totals.calls_without_cost),
    ];
    let titles =
        ["BOT", "STATE", "LAST TURN", "LAST HEARD", "TURNS", "FAILED", "TOKENS", "CACHED", "COST"];
    terminal::print_table(titles, [overview])?;
    if let Some(remark) = profile.remark.as_ref().filter(|_| profile.findings.is_empty()) {
        terminal::print(format_args!("({})", one_line(remark, 200)))?;
    }
    let findings = profile.findings.iter().map(|it| [it.rule.to_string(), it.detail.clone()]);
    print_section(["WRONG NOW", ""], findings)?;
    let routines = work.routines.iter().map(|it| {
        let last = it.last_time.map(time::local_instant).zip(it.last_status);
        [
            one_line(&it.title, 60),
            it.interval.map(time::duration).unwrap_or_default(),
            count(it.runs),
            count(it.failed_runs),
            last.map_or("no run".into(), |(time, status)| format!("{time} {status}")),
            it.next_time.map(time::local_instant).unwrap_or_default(),
            partial_sum(it.totals.cost_usd.map(dollars), it.totals.calls_without_cost),
        ]
    });
    print_section(["ROUTINE", "EVERY", "RUNS", "FAILED", "LAST", "NEXT", "COST"], routines)?;
    let tools = profile.tools.iter().map(|it| {
        let duration = it.duration.map(time::duration).unwrap_or_default();
        [it.tool_name.clone(), count(it.calls), count(it.errors), duration]
    });
    print_section(["TOOL", "CALLS", "ERRORS", "TIME"], tools)?;
    let routes = profile.routes.iter().map(|it| {
        let receiver = it.to_bot.as_deref().unwrap_or("?");
        [format!("{} → {receiver}", it.from_bot), count(it.handoffs), count(it.failed)]
    });
    print_section(["TEAMMATES", "HANDOFFS", "FAILED"], routes)?;
    for change in &profile.changes {
        let (time, title) = (time::local_instant(change.time), one_line(&change.title(), 200));
        terminal::print(format_args!("\n{time}  {}  changed its {title}", change.tree_id))?;
        change.prompt_diff.iter().try_for_each(|diff| terminal::print(inert(diff.trim_end())))?;
    }
    Ok(())
}

fn print_section<const N: usize>(
    titles: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
) -> io::Result<()> {
    if rows.len() == 0 {
        return Ok(());
    }
    terminal::print("")?;
    terminal::print_table(titles, rows)
}

//! `swarm sessions`

use std::io;
use std::process::ExitCode;

use itertools::Itertools;
use swarm_model::text::{count, dollars, inert, one_line};
use swarm_model::time::{self, Nanos};
use swarm_query::sessions::{Entry, Session, SessionFilter, SessionOrder, TranscriptRequest};
use swarm_server::Client;
use swarm_stitcher::Text;

use crate::settings::{Spans, one_of};
use crate::terminal;

const NAME_WIDTH: usize = 60;
pub const NO_TEXT: &str = "(no text was recorded)";

/// Lists conversations, the most recently active first, or prints one from start to end
#[derive(clap::Args)]
pub struct Sessions {
    /// The session to print. The start of its id is enough
    #[arg(conflicts_with_all = ["since", "until", "sort", "limit"])]
    id: Option<String>,
    /// Only this bot's
    #[arg(long)]
    bot: Option<String>,
    /// Only those with a turn since then: 2h, 09:14, 2027-01-31 or 2027-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time::parse_instant)]
    since: Option<Nanos>,
    /// Only those with a turn before then
    #[arg(long, value_name = "TIME", value_parser = time::parse_instant)]
    until: Option<Nanos>,
    /// Which come first: the most recently active, or those with the most of something
    #[arg(long, value_name = "BY", default_value = "newest")]
    #[arg(value_parser = one_of(SessionOrder::ALL, SessionOrder::name))]
    sort: SessionOrder,
    /// How many to list
    #[arg(short = 'n', long, default_value_t = 20)]
    limit: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    spans: Spans,
}

impl Sessions {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let Self { id, bot, since, until, sort, limit, json, spans } = self;
        let place = spans.to_show()?;
        let client = Client::connect(&place).await?;
        if let Some(id) = id {
            let entries = read_all(client, TranscriptRequest { id, bot, skip: 0 }).await?;
            match json {
                true => terminal::print_json(&entries)?,
                false => entries.iter().try_for_each(print_entry)?,
            }
            return Ok(ExitCode::SUCCESS);
        }
        let filter = SessionFilter { bot, since, until, order: sort, limit: Some(limit) };
        let sessions = client.sessions(&filter).await?;
        drop(client);
        if json {
            terminal::print_json(&sessions)?;
        } else if sessions.is_empty() {
            terminal::note(format_args!("no sessions in {place}"));
        } else {
            let may_be_more = sessions.len() == limit;
            print_list(sessions)?;
            if may_be_more {
                terminal::note("there may be more sessions; -n says how many to list");
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn read_all(client: Client, mut wanted: TranscriptRequest) -> anyhow::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    loop {
        let transcript = client.transcript(&wanted).await?;
        entries.extend(transcript.entries);
        let Some(next) = transcript.next else { return Ok(entries) };
        (wanted.id, wanted.skip) = (transcript.session.session_id, next);
    }
}

fn print_list(sessions: Vec<Session>) -> io::Result<()> {
    let rows = sessions.into_iter().map(|session| {
        let totals = session.totals;
        [
            session.session_id,
            session.bot,
            time::local_instant(session.end_time),
            count(session.turns),
            count(session.failed_turns),
            terminal::partial_sum(totals.usage.total().map(count), totals.calls_without_usage),
            terminal::partial_sum(totals.cost_usd.map(dollars), totals.calls_without_cost),
            session.message.map(|it| one_line(&it.text, NAME_WIDTH)).unwrap_or_default(),
        ]
    });
    let titles = ["SESSION", "BOT", "LAST", "TURNS", "FAILED", "TOKENS", "COST", "FIRST MESSAGE"];
    terminal::print_table(titles, rows)
}

fn print_entry(Entry { tree_id, turn, handoffs }: &Entry) -> io::Result<()> {
    let time = time::local_instant(turn.start_time);
    terminal::print(format_args!("{time}  {tree_id}  {}", turn.status))?;
    terminal::print(marked('>', &turn.message))?;
    for call in handoffs.iter().map(|handoff| &handoff.call) {
        let receiver = one_line(call.to_bot.as_deref().unwrap_or("?"), NAME_WIDTH);
        terminal::print(format_args!("→ {receiver}: {}", call.outcome))?;
    }
    terminal::print(marked('<', &turn.reply) + "\n")
}

/// Marks each line of a text, so that none can pass for a heading or for the other speaker.
pub fn marked(mark: char, said: &Option<Text>) -> String {
    marked_text(mark, said.as_ref().map_or(NO_TEXT, |it| &it.text))
}

pub fn marked_text(mark: char, text: &str) -> String {
    inert(text).lines().map(|line| format!("{mark} {line}")).join("\n")
}

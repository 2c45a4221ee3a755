//! Writes a simulated team's export requests to files, for the benchmarks.

mod answers;

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use clap::{Args, Parser, Subcommand};
use prost::Message;
use serde::Serialize;
use swarm_simulator::{Case, Export, Shape, Team, Text, Workload};

use crate::answers::Tally;

/// Writes OTLP request bodies to OUT/requests, numbered in the order they are sent.
#[derive(Parser)]
struct Options {
    out: PathBuf,
    #[arg(long, global = true, default_value_t = 1)]
    seed: u64,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Hermes bots that hand off often. Their true links go to OUT/truth.json.
    Team(TeamOptions),
    /// A benchmark's load. The right answers to its queries go to OUT/answers.json.
    Workload(WorkloadOptions),
}

#[derive(Args)]
struct TeamOptions {
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(2..))]
    bots: u16,
    #[arg(long, default_value_t = 100)]
    requests: usize,
    /// How many requests run at once.
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
    concurrency: u16,
    #[arg(long, value_enum, default_value_t = Shape::GenAi)]
    shape: Shape,
    /// Send the handoff token, as bots with swarm's plugin do.
    #[arg(long)]
    tokens: bool,
    #[arg(long = "case")]
    cases: Vec<Case>,
}

#[derive(Args)]
struct WorkloadOptions {
    workload: Workload,
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// A folder of Markdown and Rust files to take text from. All but `lean` and `bare` need one.
    #[arg(long = "text")]
    text_folders: Vec<PathBuf>,
}

fn main() -> io::Result<()> {
    let Options { out, seed, command } = Options::parse();
    fs::create_dir_all(&out)?;
    // Fails if it exists: requests left by another run would not match the truth.
    fs::create_dir(out.join("requests"))?;
    match command {
        Command::Team(options) => write_team(&out, seed, options),
        Command::Workload(options) => write_workload(&out, seed, options),
    }
}

fn write_team(out: &Path, seed: u64, options: TeamOptions) -> io::Result<()> {
    let TeamOptions { bots, requests, concurrency, shape, tokens, cases } = options;
    let (bots, concurrency) = (bots.into(), concurrency.into());
    let team = Team { bots, requests, concurrency, shape, tokens, cases, ..Team::new(seed) };
    let mut simulation = team.simulate();
    for (number, export) in simulation.by_ref().enumerate() {
        write_request(out, number, &export)?;
    }
    write_json(&out.join("truth.json"), &simulation.take_truth())
}

fn write_workload(out: &Path, seed: u64, options: WorkloadOptions) -> io::Result<()> {
    let team = options.workload.team(seed, options.scale);
    let mut simulation = team.simulate_with(match options.workload.has_text() {
        true => Text::from_files(&options.text_folders, seed),
        false => Text::blank(),
    });
    let mut tally = Tally::new(options.workload);
    for number in 0.. {
        let export = simulation.next();
        tally.add_truth(&simulation.take_truth());
        let Some(export) = export else { break };
        tally.add_export(&export);
        write_request(out, number, &export)?;
    }
    if simulation.requests_started() < team.requests {
        return Err(io::Error::other("the text ran out: add a --text folder, or lower --scale"));
    }
    write_json(&out.join("answers.json"), &tally.into_answers())
}

fn write_request(out: &Path, number: usize, export: &Export) -> io::Result<()> {
    fs::write(out.join(format!("requests/{number:07}.pb")), export.request.encode_to_vec())
}

fn write_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let mut file = BufWriter::new(fs::File::create(path)?);
    serde_json::to_writer(&mut file, value)?;
    file.flush()
}

//! A run counts once, whichever parts of its transcripts, its traces and its logs are stored.

use std::fs;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use itertools::Itertools;
use serde_json::Value;
use swarm_formats::import::{Chosen, Importer, Item, find, put_causes_first};
use swarm_model::Source;
use swarm_stitcher::stitch;

use super::*;
use crate::support::{corpus, entries};

const RUNS: [&str; 5] = ["claude-content", "claude-logs", "claude-send", "claude-traces", "codex"];

type Requests = Vec<(Bytes, Source)>;
type File = (PathBuf, Vec<u8>);

fn imported(files: &[File]) -> Requests {
    let mut requests = Vec::new();
    let mut sink = |_: &Path, item| {
        if let Item::Batch { request, source } = item {
            requests.push((request, source));
        }
        Ok(())
    };
    let mut importer = Importer::new(None, |text| text, &mut sink);
    for (path, content) in files {
        importer.read(path, Chosen::Found, &mut &content[..]).unwrap();
    }
    importer.finish().unwrap();
    requests
}

impl Stitched {
    fn import(&self, requests: &[(Bytes, Source)]) {
        for (request, source) in requests.iter().cloned() {
            let batch = Batch::new(request, Envelope { source, ..Envelope::default() });
            self.index.store().append(batch.unwrap()).unwrap();
        }
    }
}

fn spans_of(files: &[File]) -> Vec<swarm_model::Span> {
    let stitched = Stitched::new(Rules::default());
    stitched.import(&imported(files));
    stitched.records().into_iter().map(|(_, span)| span).collect()
}

fn trees_of<'s>(spans: impl Iterator<Item = &'s swarm_model::Span>) -> Vec<Tree> {
    let rules = Rules::default();
    let trees = stitch(&Vec::from_iter((0..).zip(spans.cloned())), &rules).into_iter();
    trees.map(|parts| Tree::new(parts, &rules.prices)).filter(|it| !it.is_plumbing()).collect()
}

/// The model calls and the input tokens.
fn counts(trees: &[Tree]) -> [i64; 2] {
    let totals = || trees.iter().map(|tree| tree.summary.totals);
    [totals().map(|it| it.llm_calls).sum(), totals().filter_map(|it| it.usage.input_tokens).sum()]
}

struct Run {
    /// The session's own is the first.
    transcripts: Vec<File>,
    otlp: Vec<File>,
    counts: [i64; 2],
}

impl Run {
    fn recorded(name: &str) -> Self {
        let folder = corpus().join("teams").join(name);
        let read = |path: PathBuf| (path.clone(), fs::read(path).unwrap());
        let truth: Value = serde_json::from_slice(&read(folder.join("truth.json")).1).unwrap();
        let calls = truth["model_calls"].as_array().unwrap().len() as i64;
        let mut inputs = Vec::from_iter(find(&folder.join("transcripts")).map(Result::unwrap));
        put_causes_first(&mut inputs);
        let otlp = entries(&folder).into_iter().filter(|it| it.to_string_lossy().ends_with(".pb"));
        Self {
            transcripts: inputs.into_iter().map(|it| read(it.path)).collect(),
            otlp: otlp.map(read).collect(),
            counts: [calls, truth["input_tokens"].as_i64().unwrap()],
        }
    }

    /// The transcripts, with only the first lines of one of them.
    fn lagging(&self, file: usize, lines: usize) -> Vec<File> {
        let mut files = self.transcripts.clone();
        let kept = files[file].1.split_inclusive(|byte| *byte == b'\n').take(lines);
        files[file].1 = kept.flatten().copied().collect();
        files
    }
}

#[test]
#[ignore = "needs the corpus"]
fn whole_transcripts_and_any_of_the_otlp_files_give_the_true_calls_and_tokens() {
    let mut wrong = Vec::new();
    for name in RUNS {
        let run = Run::recorded(name);
        let transcribed = spans_of(&run.transcripts);
        let files = Vec::from_iter(run.otlp.chunks(1).map(spans_of));
        for subset in (0..files.len()).powerset() {
            let trees = trees_of(subset.iter().flat_map(|at| &files[*at]).chain(&transcribed));
            let handoffs = trees.iter().map(|tree| tree.handoffs.len()).sum::<usize>();
            let found = (counts(&trees), trees.len(), handoffs);
            if found != (run.counts, 1, 2) {
                wrong.push(format!("{name} {subset:?}: {found:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
#[ignore = "needs the corpus"]
fn all_the_otlp_files_and_a_transcript_cut_at_any_line_give_one_true_tree() {
    let mut wrong = Vec::new();
    for name in RUNS {
        let run = Run::recorded(name);
        let traced = spans_of(&run.otlp);
        for (file, (_, content)) in run.transcripts.iter().enumerate() {
            for lines in 0..content.iter().filter(|byte| **byte == b'\n').count() {
                let trees = trees_of(traced.iter().chain(&spans_of(&run.lagging(file, lines))));
                let handoffs = trees.iter().flat_map(|tree| &tree.handoffs);
                let linked = Vec::from_iter(handoffs.map(|it| it.to_turn_id.is_some()));
                let found = (counts(&trees), trees.len(), linked);
                if found != (run.counts, 1, vec![true; 2]) {
                    wrong.push(format!("{name}, {lines} lines of file {file}: {found:?}"));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
#[ignore = "needs the corpus"]
fn the_index_is_pure_as_transcripts_grow_and_otlp_comes_and_goes() {
    for name in RUNS {
        let (run, stitched) = (Run::recorded(name), Stitched::new(Rules::default()));
        let otlp = run.otlp.chunks(1).rev().map(imported);
        let growing = [10, 24, usize::MAX].map(|lines| imported(&run.lagging(0, lines)));
        for requests in [imported(&run.lagging(0, 0))].into_iter().chain(otlp).chain(growing) {
            stitched.import(&requests);
            stitched.assert_is_pure();
        }
        for records in stitched.records().chunks(stitched.records().len().div_ceil(6)).rev() {
            stitched.index.remove(&Vec::from_iter(records.iter().map(|(seq, _)| *seq))).unwrap();
            stitched.assert_is_pure();
        }
    }
}

#[test]
fn traces_that_begin_an_hour_into_a_transcripts_turn_count_once() {
    let own = handmade::agent(1, "Go.", "Gone.").of("coder").in_trace(1).during(0.0, 3700.0);
    let call = |id, start| handmade::chat(id).during(start, start + 1.0).tokens(90, 10);
    let whole = [call(2, 1.0).under(&own), call(3, 3600.0).under(&own), own];
    let stitched = Stitched::of(&[call(4, 3600.0).of("coder").in_trace(4)]);
    stitched.assert_is_pure();
    stitched.import(&[(handmade::request(&whole).encode_to_vec().into(), Source::Transcript)]);
    assert_eq!(counts(&stitched.trees()), [2, 180]);
    stitched.assert_is_pure();
    stitched.index.remove(&[1, 2, 3]).unwrap();
    assert_eq!(counts(&stitched.trees()), [1, 90]);
    stitched.assert_is_pure();
}

//! Reading one file that is no archive.

use std::fmt::Display;
use std::io::{self, BufRead};
use std::mem;
use std::path::Path;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use swarm_model::Source;

use super::batch::{BATCH_BYTES, encode_in_parts};
use super::pieces::{Piece, Pieces};
use super::sniff::{format_of, resembles_trace};
use super::{Importer, Item, NO_TRACE, Stopped, protobuf};
use crate::notes::Notes;
use crate::otlp_json::{self, OtherIds};
use crate::spans::SpansByBot;
use crate::{Atof, DecodeError, atif, json};

/// Problems past this many in one file are only counted.
const MAX_LISTED_PROBLEMS: usize = 20;

pub(super) struct File<'a, 'i> {
    importer: &'a mut Importer<'i>,
    path: &'a Path,
    /// Whether anything in it has looked like a trace.
    pub is_trace: bool,
    batch: (Vec<u8>, Source),
    atof: Option<AtofFile>,
    notes: Notes,
    problems: Vec<String>,
    unlisted_problems: u64,
}

struct AtofFile {
    stream: Atof,
    bot: Option<String>,
    bytes_since_taken: usize,
}

impl<'a, 'i> File<'a, 'i> {
    pub fn new(importer: &'a mut Importer<'i>, path: &'a Path) -> Self {
        Self {
            importer,
            path,
            is_trace: false,
            batch: (Vec::new(), Source::Otlp),
            atof: None,
            notes: Notes::default(),
            problems: Vec::new(),
            unlisted_problems: 0,
        }
    }

    pub fn read_protobuf(
        &mut self,
        mut next: impl FnMut() -> io::Result<Option<Vec<u8>>>,
    ) -> Result<(), Stopped> {
        self.is_trace = true;
        while let Some(request) = self.or_problem(next()) {
            if protobuf::check(&request).is_ok() {
                self.add_encoded(request, Source::Otlp)?;
            } else {
                // Alone, since the collector may refuse the whole batch that it is in.
                self.flush()?;
                self.add_encoded(request, Source::Otlp)?;
                self.flush()?;
            }
        }
        Ok(())
    }

    pub fn read_json(&mut self, input: &mut dyn BufRead) -> Result<(), Stopped> {
        let mut pieces = Pieces::new(input);
        while let Some(piece) = self.or_problem(pieces.next()) {
            match self.decode(&piece) {
                Ok(Some((request, source))) => self.add(request, source)?,
                Ok(None) => {}
                Err(cause) => {
                    self.is_trace = self.is_trace || resembles_trace(&piece.text);
                    self.problem(cause);
                }
            }
        }
        if let Some(atof) = &mut self.atof {
            atof.stream.release_marks();
            let request = atof.take_request();
            self.add(request, Source::Atof)?;
        }
        Ok(())
    }

    /// Sends what is left, and what there is to say about the file.
    pub fn finish(mut self) -> Result<(), Stopped> {
        self.flush()?;
        if self.unlisted_problems > 0 {
            self.problems.push(format!("and {} more problems", self.unlisted_problems));
        }
        let notes = self.notes.into_lines().into_iter().map(Item::Note);
        let mut remarks = notes.chain(self.problems.into_iter().map(Item::Problem));
        remarks.try_for_each(|item| self.importer.emit(self.path, item))
    }

    fn decode(
        &mut self,
        piece: &Piece,
    ) -> Result<Option<(ExportTraceServiceRequest, Source)>, String> {
        let at_line = |cause: &dyn Display| format!("line {}: {cause}", piece.line);
        if let Some(damage) = piece.damage {
            return Err(at_line(&damage));
        }
        let located = |error| match error {
            DecodeError::Json { cause, line, .. } => {
                format!("line {}: bad JSON: {cause}", piece.line + line.saturating_sub(1) as u64)
            }
            other => at_line(&other),
        };
        let text = json::text(&piece.text).map_err(located)?;
        let Some(source) = format_of(&text).map_err(|error| located(error.into()))? else {
            // Sound JSON of another kind does not make a file a trace, whatever it mentions.
            self.problem(at_line(&NO_TRACE));
            return Ok(None);
        };
        self.is_trace = true;
        let request = self.decode_as(source, &text).map_err(located)?;
        Ok(request.map(|request| (request, source)))
    }

    fn decode_as(
        &mut self,
        source: Source,
        text: &str,
    ) -> Result<Option<ExportTraceServiceRequest>, DecodeError> {
        match source {
            Source::Otlp => otlp_json::decode(text, OtherIds::AreMapped, &mut self.notes).map(Some),
            Source::Atif => {
                let (spans, relations) = atif::decode(text, &mut self.notes)?;
                self.importer.family.add(self.path, relations);
                Ok(Some(spans.into_request()))
            }
            Source::Atof => {
                let bot = || self.importer.bot.clone().or_else(|| stem(self.path));
                let atof = self.atof.get_or_insert_with(|| AtofFile::new(bot()));
                atof.stream.push_text(text, atof.bot.as_deref())?;
                atof.bytes_since_taken += text.len();
                Ok((atof.bytes_since_taken > BATCH_BYTES).then(|| atof.take_request()))
            }
        }
    }

    pub fn add(
        &mut self,
        request: ExportTraceServiceRequest,
        source: Source,
    ) -> Result<(), Stopped> {
        encode_in_parts(request).try_for_each(|part| self.add_encoded(part, source))
    }

    fn add_encoded(&mut self, request: Vec<u8>, source: Source) -> Result<(), Stopped> {
        if self.batch.1 != source || self.batch.0.len() + request.len() > BATCH_BYTES {
            self.flush()?;
        }
        self.batch.0.extend(request);
        self.batch.1 = source;
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Stopped> {
        let (request, source) = (mem::take(&mut self.batch.0), self.batch.1);
        if request.is_empty() {
            return Ok(());
        }
        self.importer.emit(self.path, Item::Batch { request: request.into(), source })
    }

    /// A file that cannot be read to its end may have held traces, so that is always a problem.
    fn or_problem<T>(&mut self, next: io::Result<Option<T>>) -> Option<T> {
        next.unwrap_or_else(|error| {
            self.is_trace = true;
            self.problems.push(error.to_string());
            None
        })
    }

    fn problem(&mut self, cause: String) {
        if self.problems.len() < MAX_LISTED_PROBLEMS {
            self.problems.push(cause);
        } else {
            self.unlisted_problems += 1;
        }
    }
}

impl AtofFile {
    fn new(bot: Option<String>) -> Self {
        Self { stream: Atof::default(), bot, bytes_since_taken: 0 }
    }

    fn take_request(&mut self) -> ExportTraceServiceRequest {
        self.bytes_since_taken = 0;
        let mut spans = SpansByBot::default();
        spans.extend(self.bot.as_deref(), self.stream.take_spans());
        spans.into_request()
    }
}

/// The name of `reviewer.jsonl` and of `reviewer.jsonl.gz` alike.
fn stem(path: &Path) -> Option<String> {
    let prefix = path.file_prefix().filter(|_| path != super::STANDARD_INPUT)?;
    Some(prefix.to_string_lossy().into_owned())
}

//! Reading one file that is no archive.

use std::io::{self, BufRead};
use std::mem;
use std::path::Path;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use swarm_model::Source;

use super::batch::{BATCH_BYTES, encode_in_parts};
use super::pieces::{Damage, Piece, Pieces};
use super::sniff::{Format, format_of, resembles_trace};
use super::streams::{AtofFile, Bookmark, TranscriptFile};
use super::{Importer, Item, NO_TRACE, STANDARD_INPUT, Stopped, protobuf};
use crate::downloads::{jaeger, langfuse, python_sdk};
use crate::notes::Notes;
use crate::otlp_json::{self, OtherIds};
use crate::spans::Attributes;
use crate::transcript::Transcript;
use crate::{DecodeError, atif, json, logs};

/// The resource attribute that names the file which a span was made from.
const SOURCE_FILE: &str = "swarm.source.file";
/// Problems past this many in one file are only counted.
const MAX_LISTED_PROBLEMS: usize = 20;

pub(super) struct File<'a, 'i> {
    importer: &'a mut Importer<'i>,
    path: &'a Path,
    /// Whether anything in it has looked like a trace.
    pub is_trace: bool,
    batch: (Vec<u8>, Source),
    atof: Option<AtofFile>,
    transcript: Option<TranscriptFile>,
    notes: Notes,
    problems: Vec<String>,
    unlisted_problems: u64,
}

impl<'a, 'i> File<'a, 'i> {
    pub fn new(importer: &'a mut Importer<'i>, path: &'a Path) -> Self {
        Self {
            importer,
            path,
            is_trace: false,
            batch: (Vec::new(), Source::Otlp),
            atof: None,
            transcript: None,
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
            if logs::is_logs(&request) {
                self.add_logs(&request)?;
            } else if protobuf::check(&request).is_ok() {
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

    fn add_logs(&mut self, request: &[u8]) -> Result<(), Stopped> {
        let carriers = logs::decode(request, &mut self.notes).unwrap_or_else(|cause| {
            self.problem(cause.to_string());
            ExportTraceServiceRequest::default()
        });
        self.add(carriers, Source::Otlp)
    }

    pub fn read_json(&mut self, input: &mut dyn BufRead) -> Result<(), Stopped> {
        let unfinished = self.read_pieces(&mut Pieces::new(input, 1, 0))?;
        match unfinished {
            Some(_) if self.transcript.is_some() => {
                self.notes.add("its last line is still being written")
            }
            Some(piece) => _ = self.read_piece(&piece)?,
            None => {}
        }
        self.add_unfinished_spans().map(drop)
    }

    /// Reads a file that may still grow, from a bookmark, and returns the next one.
    pub fn follow_json(
        mut self,
        input: &mut dyn BufRead,
        start: Bookmark,
    ) -> Result<Bookmark, Stopped> {
        let mut pieces = Pieces::new(input, start.lines_before + 1, start.offset);
        (self.is_trace, self.atof) = (start.is_trace, start.atof);
        self.transcript = start.transcript.map(TranscriptFile::new);
        let end = match self.read_pieces(&mut pieces)? {
            Some(unfinished) => Bookmark::at(unfinished.line, unfinished.offset),
            None => Bookmark::at(pieces.line, pieces.offset),
        };
        let next = self.add_unfinished_spans()?.unwrap_or(end);
        let (is_trace, atof) = (self.is_trace, self.atof.take());
        if is_trace {
            self.finish()?;
        }
        Ok(Bookmark { is_trace, has_atof: atof.is_some(), atof, ..next })
    }

    /// Returns the last piece, unread, if the input ends in the middle of it.
    fn read_pieces(
        &mut self,
        pieces: &mut Pieces<&mut dyn BufRead>,
    ) -> Result<Option<Piece>, Stopped> {
        while let Some(mut piece) = self.or_problem(pieces.next()) {
            let is_last_and_cut = piece.damage == Some(Damage::CutShort) && pieces.is_at_end();
            if is_last_and_cut && line_after_crash(&piece).is_none() {
                return Ok(Some(piece));
            }
            if self.read_piece(&piece)? {
                continue;
            }
            if self.transcript.is_some() {
                self.or_problem(pieces.finish_line(&mut piece).map(Some));
            }
            if let Some(line) = line_after_crash(&piece) {
                self.read_piece(&line)?;
            }
        }
        Ok(None)
    }

    /// False if it is damaged.
    fn read_piece(&mut self, piece: &Piece) -> Result<bool, Stopped> {
        let (line, cause) = match piece.damage {
            Some(damage) => (piece.line, damage.to_string()),
            None => match self.decode(piece) {
                Ok(Some((request, source))) => return self.add(request, source).map(|()| true),
                Ok(None) => return Ok(true),
                Err(DecodeError::Json { cause, line, .. }) => {
                    (piece.line + line.saturating_sub(1) as u64, format!("bad JSON: {cause}"))
                }
                Err(other) => (piece.line, other.to_string()),
            },
        };
        self.is_trace = self.is_trace || resembles_trace(&piece.text);
        self.problem(format!("line {line}: {cause}"));
        Ok(false)
    }

    /// Adds the spans that the formats which are streams still hold. For a transcript, returns
    /// where to read it from next, which is before those spans began.
    fn add_unfinished_spans(&mut self) -> Result<Option<Bookmark>, Stopped> {
        if let Some(request) = self.atof.as_mut().map(AtofFile::take_request) {
            self.add(self.with_file_name(request), Source::Atof)?;
        }
        let Some(transcript) = self.transcript.take() else { return Ok(None) };
        let (request, bookmark) = transcript.finish(self.importer);
        self.add(self.with_file_name(request), Source::Transcript)?;
        Ok(Some(bookmark))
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
    ) -> Result<Option<(ExportTraceServiceRequest, Source)>, DecodeError> {
        let text = &*json::text(&piece.text)?;
        if self.transcript.is_some() {
            return self.decode_transcript_line(piece, text);
        }
        let Some(format) = format_of(text)? else {
            // Sound JSON of another kind does not make a file a trace, whatever it mentions.
            self.problem(format!("line {}: {NO_TRACE}", piece.line));
            return Ok(None);
        };
        self.is_trace = true;
        let download = |decode: fn(_) -> _| {
            serde_json::from_str(text)
                .map(|json| ExportTraceServiceRequest { resource_spans: decode(json) })
        };
        let (request, source) = match format {
            // It is stored as it was sent, without the file's name.
            Format::Otlp => {
                let request = otlp_json::decode(text, OtherIds::AreMapped, &mut self.notes)?;
                return Ok(Some((request, Source::Otlp)));
            }
            Format::Atif => {
                let (spans, relations) = atif::decode(text, &mut self.notes)?;
                self.importer.family.add(self.path, relations);
                (spans.into_request(), Source::Atif)
            }
            Format::Atof => {
                let bot = || self.importer.bot.clone().or_else(|| stem(self.path));
                let atof = self.atof.get_or_insert_with(|| AtofFile::new(bot()));
                let Some(request) = atof.push(text)? else { return Ok(None) };
                (request, Source::Atof)
            }
            Format::Jaeger => (download(jaeger::decode)?, Source::Otlp),
            Format::Langfuse => (download(langfuse::decode)?, Source::Otlp),
            Format::PythonSpan => (download(python_sdk::decode)?, Source::Otlp),
            Format::ClaudeLine | Format::CodexLine => {
                let reader = if format == Format::ClaudeLine {
                    Transcript::claude(self.path)
                } else {
                    Transcript::codex()
                };
                self.transcript = Some(TranscriptFile::new(reader));
                // A transcript may start with settings, which alone do not show what it is.
                self.problems.retain(|problem| !problem.ends_with(NO_TRACE));
                return self.decode_transcript_line(piece, text);
            }
        };
        Ok(Some((self.with_file_name(request), source)))
    }

    fn decode_transcript_line(
        &mut self,
        piece: &Piece,
        text: &str,
    ) -> Result<Option<(ExportTraceServiceRequest, Source)>, DecodeError> {
        let Some(file) = &mut self.transcript else { return Ok(None) };
        let request = file.push(serde_json::from_str(text)?, piece, self.importer);
        Ok(request.map(|request| (self.with_file_name(request), Source::Transcript)))
    }

    fn with_file_name(&self, mut request: ExportTraceServiceRequest) -> ExportTraceServiceRequest {
        let name = self.path.strip_prefix(".").unwrap_or(self.path).to_string_lossy();
        for resource in request.resource_spans.iter_mut().filter_map(|it| it.resource.as_mut()) {
            resource.attributes.put(SOURCE_FILE, (name != STANDARD_INPUT).then_some(&*name));
        }
        request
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

/// An agent that was killed in the middle of a line writes its next one straight after that.
fn line_after_crash(damaged: &Piece) -> Option<Piece> {
    let line = damaged.last_object()?;
    // A line may also have been cut just after one of the objects within it.
    let format = format_of(&json::text(&line.text).ok()?).ok()??;
    matches!(format, Format::ClaudeLine | Format::CodexLine).then_some(line)
}

/// The name of `reviewer.jsonl` and of `reviewer.jsonl.gz` alike.
fn stem(path: &Path) -> Option<String> {
    let prefix = path.file_prefix().filter(|_| path != STANDARD_INPUT)?;
    Some(prefix.to_string_lossy().into_owned())
}

//! The formats whose spans are each made from several lines, and so are given in batches.

use std::mem;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Importer;
use super::batch::BATCH_BYTES;
use super::pieces::Piece;
use crate::spans::SpansByBot;
use crate::transcript::{Output, Transcript};
use crate::{Atof, DecodeError};

/// Where a later reading of a file of JSON starts, and what it needs to know there.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Bookmark {
    pub offset: u64,
    pub lines_before: u64,
    pub is_trace: bool,
    pub transcript: Option<Transcript>,
    pub has_atof: bool,
    /// Open scopes hold text that has not been masked, so they are never saved.
    #[serde(skip)]
    pub atof: Option<AtofFile>,
}

impl Bookmark {
    pub fn at(line: u64, offset: u64) -> Self {
        Self { offset, lines_before: line - 1, ..Self::default() }
    }

    /// False if it lost something by being saved.
    pub fn is_whole(&self) -> bool {
        self.has_atof == self.atof.is_some()
    }
}

pub(super) struct AtofFile {
    stream: Atof,
    bot: Option<String>,
    bytes_since_taken: usize,
}

impl AtofFile {
    pub fn new(bot: Option<String>) -> Self {
        Self { stream: Atof::default(), bot, bytes_since_taken: 0 }
    }

    /// Reads an event. Returns the spans so far once they fill a batch.
    pub fn push(&mut self, event: &str) -> Result<Option<ExportTraceServiceRequest>, DecodeError> {
        self.stream.push_text(event, self.bot.as_deref())?;
        self.bytes_since_taken += event.len();
        Ok((self.bytes_since_taken > BATCH_BYTES).then(|| self.take_request()))
    }

    pub fn take_request(&mut self) -> ExportTraceServiceRequest {
        self.bytes_since_taken = 0;
        let mut spans = SpansByBot::default();
        spans.extend(self.bot.as_deref(), self.stream.take_spans());
        spans.into_request()
    }
}

pub(super) struct TranscriptFile {
    reader: Transcript,
    spans: SpansByBot,
    bytes_since_taken: usize,
    /// The start of the last model call, or else of the file.
    bookmark: Bookmark,
}

impl TranscriptFile {
    pub fn new(reader: Transcript) -> Self {
        let (spans, bookmark) = Default::default();
        Self { reader, spans, bytes_since_taken: 0, bookmark }
    }

    /// Reads a line. Returns the spans so far once they fill a batch.
    pub fn push(
        &mut self,
        line: Value,
        piece: &Piece,
        importer: &mut Importer,
    ) -> Option<ExportTraceServiceRequest> {
        if let transcript @ Some(_) = self.reader.read(line, &mut output(&mut self.spans, importer))
        {
            self.bookmark = Bookmark { transcript, ..Bookmark::at(piece.line, piece.offset) };
        }
        self.bytes_since_taken += piece.text.len();
        (self.bytes_since_taken > BATCH_BYTES).then(|| {
            self.bytes_since_taken = 0;
            mem::take(&mut self.spans).into_request()
        })
    }

    /// The rest of the spans, and a place before the unfinished ones began.
    pub fn finish(mut self, importer: &mut Importer) -> (ExportTraceServiceRequest, Bookmark) {
        self.reader.finish(&mut output(&mut self.spans, importer));
        (self.spans.into_request(), self.bookmark)
    }
}

fn output<'o>(spans: &'o mut SpansByBot, importer: &'o mut Importer) -> Output<'o> {
    Output {
        spans,
        delegations: &mut importer.delegations,
        awaited_cause: &mut importer.awaited_cause,
        notes: &mut importer.transcript_notes,
        without_secrets: importer.without_secrets,
    }
}

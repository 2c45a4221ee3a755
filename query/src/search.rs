//! Finds the trees in which some text was said.

use std::cell::RefCell;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};
use swarm_index::{StoredTurn, View};
use swarm_model::error::Problem;
use swarm_model::messages::Payload;
use swarm_model::time::{LATEST, Nanos};
use swarm_model::{Kind, Span, SpanId};
use swarm_stitcher::TurnId;
use swarm_store::{Needle, Part, Seq};

use crate::{Result, brief, find};

const SPANS_AT_ONCE: usize = 1024;
const BYTES_BEFORE: usize = 40;
const BYTES_AFTER: usize = 100;

/// One place in a tree where the text was found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Match {
    pub span_id: SpanId,
    pub bot: String,
    /// In words, such as "the result of read_file".
    pub field: String,
    pub before: String,
    /// Empty if the text stands there only in an escaped form.
    pub found: String,
    pub after: String,
}

/// A part of the store is searched only when a tree that has records in it is asked about.
pub(crate) struct Search<'v> {
    view: &'v View,
    needle: Needle,
    /// The text as it was typed, in any letter case.
    unescaped: Regex,
    includes_system_prompts: bool,
    unsearched: RefCell<Vec<&'v Part>>,
    /// The records of the other parts that may hold it, in order.
    candidates: RefCell<Vec<Seq>>,
}

impl<'v> Search<'v> {
    pub fn new(
        view: &'v View,
        text: &str,
        includes_system_prompts: bool,
        since: Nanos,
    ) -> Result<Self> {
        let too_long = |_| Problem::input("the text is too long to search for");
        let needle = Needle::new(text).map_err(too_long)?;
        let unescaped = RegexBuilder::new(&regex::escape(text))
            .case_insensitive(true)
            .build()
            .map_err(too_long)?;
        let parts = view.snapshot().parts().iter();
        let parts = Vec::from_iter(parts.filter(|part| part.may_start_within(since, LATEST)));
        let (unsearched, candidates) = (RefCell::new(parts), RefCell::default());
        Ok(Self { view, needle, unescaped, includes_system_prompts, unsearched, candidates })
    }

    fn search_parts(&self, is_needed: impl Fn(&Part) -> bool) -> Result<()> {
        let parts = Vec::from_iter(self.unsearched.borrow_mut().extract_if(.., |it| is_needed(it)));
        if parts.is_empty() {
            return Ok(());
        }
        let needle = &self.needle;
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let found = std::thread::scope(|scope| {
            let shares = parts.chunks(parts.len().div_ceil(threads));
            let searches = shares.map(|share| {
                scope.spawn(|| Vec::from_iter(share.iter().map(|part| part.search(needle))))
            });
            let joined = Vec::from_iter(searches).into_iter().map(|search| search.join());
            Vec::from_iter(
                joined.flat_map(|it| it.unwrap_or_else(|panic| std::panic::resume_unwind(panic))),
            )
        });
        let mut candidates = self.candidates.borrow_mut();
        for seqs in found {
            candidates.extend(seqs?);
        }
        candidates.sort();
        Ok(())
    }

    /// The trees that may hold it. This searches the whole period.
    pub fn trees(&self) -> Result<HashSet<TurnId>> {
        self.search_parts(|_| true)?;
        let candidates = self.candidates.borrow();
        let found = candidates.chunks(64 * SPANS_AT_ONCE);
        found.map(|seqs| find::trees_of_records(self.view, seqs)).flatten_ok().collect()
    }

    /// The records of one tree that may hold it.
    pub fn candidates_in(&self, root: TurnId) -> Result<Vec<Seq>> {
        let turns = self.view.turns_of_tree(root)?;
        let mut records = Vec::from_iter(turns.iter().flat_map(StoredTurn::records));
        self.search_parts(|part| {
            let held = part.seqs();
            records.iter().any(|seq| held.contains(seq))
        })?;
        let candidates = self.candidates.borrow();
        records.retain(|seq| candidates.binary_search(seq).is_ok());
        Ok(records)
    }

    /// Those of some trees that do hold it, and where. Usually a tree's first candidate settles it.
    pub fn confirm(&self, roots: impl Iterator<Item = TurnId>) -> Result<HashMap<TurnId, Match>> {
        let mut unread = HashMap::default();
        for root in roots {
            unread.insert(root, self.candidates_in(root)?.into_iter());
        }
        let (mut saying, mut at_once) = (HashMap::default(), 1);
        while !unread.is_empty() {
            let next = unread
                .iter_mut()
                .flat_map(|(root, seqs)| seqs.take(at_once).map(|seq| (seq, *root)));
            let next = Vec::from_iter(next.take(SPANS_AT_ONCE).sorted());
            let spans =
                self.view.snapshot().packed(&Vec::from_iter(next.iter().map(|(seq, _)| *seq)))?;
            for (seq, root) in next {
                if !saying.contains_key(&root)
                    && let Some(found) = spans.bare_span(seq).and_then(|it| self.match_in(&it))
                {
                    saying.insert(root, found);
                }
            }
            unread.retain(|root, seqs| seqs.len() > 0 && !saying.contains_key(root));
            at_once = SPANS_AT_ONCE.min(8 * at_once);
        }
        Ok(saying)
    }

    /// The store also finds text in attribute keys and the like, which nobody is looking for.
    fn match_in(&self, span: &Span) -> Option<Match> {
        let (input, output) = match span.head.kind {
            Kind::Tool => ("arguments", "result"),
            Kind::Llm => ("prompt", "answer"),
            _ => ("input", "output"),
        };
        let holding = |text: String| Some(text).filter(|text| self.needle.is_in(text));
        let said = |payload: Option<Payload>| self.searched(payload?).texts().find_map(holding);
        let (field, text) = (span.error().and_then(holding).map(|text| ("error", text)))
            .or_else(|| Some((output, said(span.output())?)))
            .or_else(|| Some((input, said(span.input())?)))
            .or_else(|| Some(("name", holding(span.head.name.clone())?)))?;
        let found = self.unescaped.find(&text).map_or(0..0, |found| found.range());
        let start = text.floor_char_boundary(found.start.saturating_sub(BYTES_BEFORE));
        let end = text.ceil_char_boundary(text.len().min(found.end + BYTES_AFTER));
        let ellipsis = |is_cut| if is_cut { "…" } else { "" };
        Some(Match {
            span_id: span.head.span_id,
            bot: span.head.bot.clone(),
            field: format!("the {field} of {}", span.head.label()),
            before: format!("{}{}", ellipsis(start > 0), &text[start..found.start]),
            after: format!("{}{}", &text[found.end..end], ellipsis(end < text.len())),
            found: text[found].to_owned(),
        })
    }

    /// Every call of a bot repeats its system prompt, so a word in that would find all its trees.
    fn searched(&self, mut payload: Payload) -> Payload {
        if let Payload::Messages(messages) = &mut payload {
            messages.retain(|it| self.includes_system_prompts || !brief::is_instruction(it));
        }
        payload
    }
}

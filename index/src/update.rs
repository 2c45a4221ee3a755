//! One transaction that brings the index forward.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use indexmap::{IndexMap, IndexSet};
use rusqlite::{Connection, Transaction};
use swarm_model::TraceId;
use swarm_model::time::Nanos;
use swarm_stitcher::{CallName, Rules, TurnId};
use swarm_store::Snapshot;

use crate::file::Progress;
use crate::regroup::Traces;
use crate::rows::Rows;
use crate::{Index, Result, Revision, sql};

/// Few enough that their heads stay in the processor's cache.
const RECORDS_AT_ONCE: usize = 8192;
pub(crate) const RECORDS_PER_COMMIT: usize = 8 * RECORDS_AT_ONCE;
const TRACES_AT_ONCE: usize = 2048;
/// The stored bodies of this many turns are in memory while they are described.
pub(crate) const TURNS_AT_ONCE: usize = 128;

pub(crate) struct Update<'a> {
    pub rows: Rows<Transaction<'a>>,
    pub snapshot: &'a Snapshot,
    pub rules: &'a Rules,
    pub stale: Stale,
    /// Whether records were deleted, and not added.
    pub is_removal: bool,
    /// How many turns each bot has gained.
    pub turns_gained: HashMap<String, i64>,
    /// The last revision at the last save.
    pub saved_revision: Revision,
    progress: Progress,
}

/// What the changes so far oblige the later stages to work out again. Turns stay in the
/// order in which they were noted, which keeps those on one shelf together.
#[derive(Default)]
pub(crate) struct Stale {
    /// The names of changed calls, each with the starts at which a turn may claim it.
    pub call_names: IndexMap<CallName, Vec<Range<Nanos>>, RandomState>,
    /// Threads in which a turn changed, each with the starts at which a turn may follow that one.
    pub threads: IndexMap<u64, Vec<Range<Nanos>>, RandomState>,
    /// Traces that may have gained or lost a span that some turn links to.
    pub traces: Vec<TraceId>,
    /// The bots and the processes of the changed turns.
    pub instances: HashSet<(u64, u64)>,
    /// Periods just before a verified turn that was rewritten, and so may no longer show a restart.
    pub lost_work: Vec<Range<Nanos>>,
    /// Turns whose claim, or whose status while open, must be looked up.
    pub claims: TurnIds,
    /// Turns whose calls may have been claimed, or let go.
    pub senders: TurnIds,
    /// The numbers of the windows whose links must be inferred.
    pub windows: BTreeSet<i64>,
    /// Turns that may have gained or lost an inferred cause.
    pub inferred: TurnIds,
    /// Turns that may be in another tree.
    pub moved: Vec<TurnId>,
    /// Trees that must be concluded.
    pub trees: TurnIds,
}

type TurnIds = IndexSet<TurnId, RandomState>;

impl<'a> Update<'a> {
    pub fn begin(db: &'a mut Connection, snapshot: &'a Snapshot, index: &'a Index) -> Result<Self> {
        index.key_filter.fill_if_worthwhile(db)?;
        let mut rows = Rows::new(db.transaction()?, index.found_damage.clone());
        rows.shelves.key_filter = index.key_filter.clone();
        let progress = Progress::read(rows.db())?;
        Ok(Self {
            rows,
            snapshot,
            rules: &index.rules,
            stale: Stale::default(),
            is_removal: false,
            turns_gained: HashMap::default(),
            saved_revision: progress.revision,
            progress,
        })
    }

    /// `records_reread` is how many old records the last batch read again, and is kept up to date.
    pub fn take_new_records(&mut self, records_reread: &mut usize) -> Result<()> {
        let (snapshot, mut taken) = (self.snapshot, 0);
        while taken < RECORDS_PER_COMMIT {
            let unread = self.progress.bookmark.unread(snapshot);
            let seqs = Vec::from_iter(unread.take(RECORDS_AT_ONCE.max(*records_reread)));
            if seqs.is_empty() {
                break;
            }
            let heads = snapshot.heads(&seqs)?;
            let mut spans = heads.to_vec();
            spans.retain(|(_, head)| !head.is_only_logged());
            *records_reread = self.regroup(Traces::default(), spans)?;
            for run in seqs.chunk_by(|seq, next| seq + 1 == *next) {
                self.progress.bookmark.move_to(run[run.len() - 1] + 1);
            }
            taken += seqs.len();
        }
        Ok(())
    }

    /// Stitches traces again, from the records that they still have.
    pub fn restitch(&mut self, traces: Traces) -> Result<()> {
        self.is_removal = true;
        let mut traces = Vec::from_iter(traces);
        traces.sort_by_key(|(_, period)| *period);
        for traces in traces.chunks(TRACES_AT_ONCE) {
            self.regroup(traces.iter().copied().collect(), Vec::new())?;
            self.link_and_save()?;
        }
        Ok(())
    }

    pub fn commit(mut self) -> Result<()> {
        self.link_and_save()?;
        let count = "INSERT INTO bots VALUES (?1, ?2) ON CONFLICT DO UPDATE SET turns = turns + ?2";
        for gain in self.turns_gained {
            sql::run(self.rows.db(), count, gain)?;
        }
        sql::run(self.rows.db(), "DELETE FROM bots WHERE turns = 0", [])?;
        Progress { epoch: self.snapshot.epoch(), ..self.progress }.write(self.rows.db())?;
        Ok(self.rows.shelves.db.commit()?)
    }

    fn link_and_save(&mut self) -> Result<()> {
        self.resolve_claims()?;
        self.infer_links()?;
        self.settle_trees()?;
        self.conclude_trees()?;
        self.saved_revision = self.progress.revision;
        self.rows.save()
    }

    pub fn next_revision(&mut self) -> Revision {
        self.progress.revision += 1;
        self.progress.revision
    }
}

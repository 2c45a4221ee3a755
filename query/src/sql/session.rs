//! One query, as the process that has the store open sees it: it hands the query to a worker,
//! serves it the tables, and passes on the result.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use bytes::Bytes;
use foldhash::HashMap;
use futures::SinkExt;
use futures::channel::mpsc::Sender;
use parking_lot::Mutex;
use swarm_model::error::{Diagnosis, ErrorKind, Problem};
use swarm_model::time::Nanos;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::{JoinSet, spawn_blocking};

use super::pool::{Input, Worker};
use super::protocol::{FromWorker, Opened, Query, Request, RequestId, ScanId, ToWorker};
use super::reply::Reply;
use super::selection::Selection;
use super::table::{Rows, Source};
use super::{internal, tables};
use crate::{Reader, Result};

/// Further queries wait their turn, so that all of them together have a limit of memory too.
static RUNNING_QUERIES: Semaphore = Semaphore::const_new(8);
/// Each scan holds its list of tasks in this process, where no limit of memory applies.
const MAX_SCANS: usize = 100;

/// Dropping the future kills the worker, and each read of a table ends at its next batch.
pub(super) async fn run(
    reader: Reader,
    query: Query,
    now: Nanos,
    mut output: Sender<Bytes>,
) -> Result<()> {
    let turn = RUNNING_QUERIES.acquire().await.map_err(internal)?;
    let mut worker = Worker::take()?;
    let input = worker.input.clone();
    let begin = move || -> Result<_> {
        // If the worker is gone, the first message that it fails to send says why.
        input.send(&ToWorker::Run(query), &[]);
        let source = Source { view: Mutex::new(reader.view()?), reader, now };
        Ok(Arc::new(Tables { source, scans: Mutex::default(), input, _turn: turn }))
    };
    let tables = spawn_blocking(begin).await.map_err(internal)??;
    let (mut answering, mut wants_more) = (JoinSet::new(), HashMap::default());
    loop {
        // Reading a frame cannot be resumed, so it must outlive the answers that end meanwhile.
        let (message, payload) = {
            let mut frame = std::pin::pin!(worker.receive());
            loop {
                tokio::select! {
                    frame = &mut frame => break frame?,
                    Some(ended) = answering.join_next() => ended.map_err(internal)?,
                }
            }
        };
        match message {
            FromWorker::Start(id, request) => {
                let (tables, (ask, asked)) = (tables.clone(), mpsc::channel());
                // The first part is wanted at once.
                let _ = ask.send(());
                wants_more.insert(id, ask);
                answering.spawn_blocking(move || tables.answer(id, request, asked));
            }
            // The answer may have ended already.
            FromWorker::More(id) => _ = wants_more.get(&id).map(|ask| ask.send(())),
            FromWorker::Stop(id) => _ = wants_more.remove(&id),
            FromWorker::Output => output.send(payload.into()).await.map_err(internal)?,
            FromWorker::Finished { outcome, is_idle } => {
                if is_idle && outcome.as_ref().err().is_none_or(|it| it.kind() != ErrorKind::Limit)
                {
                    worker.keep_for_later();
                }
                return Ok(outcome?);
            }
        }
    }
}

/// The tables of one query.
struct Tables {
    source: Source,
    /// Each with the request that opened it, as JSON. Equal requests share a scan.
    scans: Mutex<Vec<(String, Arc<Rows>)>>,
    input: Input,
    /// The query counts as running until the last of its reads has ended.
    _turn: SemaphorePermit<'static>,
}

impl Tables {
    fn answer(&self, id: RequestId, request: Request, asked: Receiver<()>) {
        let mut reply = Reply::new(id, self.input.clone(), asked);
        let outcome = match request {
            Request::Open { table, columns, selection } => {
                self.open(&table, columns, &selection).and_then(|opened| {
                    reply.send(&serde_json::to_vec(&opened).map_err(internal)?);
                    Ok(())
                })
            }
            Request::Read { scan, tasks } => self.read(scan, &tasks, &mut reply),
            #[cfg(feature = "cluster")]
            Request::Share { scan, partitions } => match &*self.scan(scan) {
                Rows::ToRead(work) => {
                    let emit = &mut |batch| reply.send_batch(&batch);
                    super::cluster::share(work, &self.source, partitions, emit)
                }
                _ => Err(internal("only the work of reading trees can be shared").into()),
            },
        };
        reply.end(outcome);
    }

    fn open(&self, name: &str, columns: Vec<usize>, selection: &Selection) -> Result<Opened> {
        let request = serde_json::to_string(&(name, &columns, selection)).map_err(internal)?;
        let mut scans = self.scans.lock();
        let scan = scans.iter().position(|(opened_by, _)| *opened_by == request);
        let scan = scan.unwrap_or(scans.len());
        if scan == MAX_SCANS {
            let cause =
                format!("a query may read the tables in at most {MAX_SCANS} different ways");
            return Err(Problem::new(ErrorKind::Limit, cause).into());
        }
        if scan == scans.len() {
            let table = tables::all().find(|table| table.name() == name);
            let table = table.ok_or_else(|| internal(format!("there is no table {name}")))?;
            scans.push((request, Arc::new(table.rows(&self.source, columns, selection)?)));
        }
        let plain =
            Opened { scan, tasks: 1, is_list: false, can_be_shared: false, is_newest_first: false };
        Ok(match &*scans[scan].1 {
            Rows::Listed(_) => Opened { is_list: true, ..plain },
            Rows::Logged(logs) => Opened { tasks: logs.tasks(), ..plain },
            Rows::ToRead(work) => Opened {
                tasks: work.tasks(),
                can_be_shared: true,
                is_newest_first: work.is_newest_first(),
                ..plain
            },
        })
    }

    fn read(&self, scan: ScanId, tasks: &[usize], reply: &mut Reply) -> Result<()> {
        let (rows, view) = (self.scan(scan), &self.source.view);
        let (snapshot, rules) = {
            let view = view.lock();
            (view.snapshot().clone(), view.rules().clone())
        };
        for &task in tasks {
            // Tasks that give no rows would otherwise run on after their query has ended.
            if !reply.is_wanted() {
                break;
            }
            let emit = &mut |batch| reply.send_batch(&batch);
            match &*rows {
                Rows::Listed(batch) => _ = emit(batch.clone()),
                Rows::Logged(logs) => logs.run(task, emit)?,
                Rows::ToRead(work) => {
                    work.projection.run(work.task(task, view)?, &snapshot, &rules, emit)?;
                }
            }
        }
        Ok(())
    }

    fn scan(&self, scan: ScanId) -> Arc<Rows> {
        self.scans.lock()[scan].1.clone()
    }
}

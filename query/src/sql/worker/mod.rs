//! The process in which DataFusion runs. It has no access to the store, and runs one query at a time.
//!
//! DataFusion counts only some of its memory, cannot always be stopped, and overflows its stack on
//! some queries. Here the kernel enforces the limit of memory, and the worst that a query can do is
//! to end this process.

mod attribute_keys;
mod json_values;
mod link;
mod output;
pub(super) mod planning;
pub(super) mod provider;

use std::io::{self, BufReader};
use std::num::NonZero;
use std::sync::{Arc, LazyLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setpriority_process, setrlimit};

pub(super) use self::link::Link;
use self::link::OutputWriter;
pub(super) use self::output::TOTAL_ROWS;
use super::protocol::{self, FromWorker, Query, ToWorker};

const MAX_THREADS: usize = 8;
/// Planning is recursive.
const STACK_BYTES: usize = 32 << 20;
/// Memory beyond the limit, for DataFusion itself, the plan, and the batches that are on their way.
const OVERHEAD_BYTES: usize = 128 << 20;
/// Ingest comes first when the two compete for a core.
const NICENESS: i32 = 5;
/// How long the threads of a query that has its result get to end.
const WIND_DOWN: Duration = Duration::from_millis(100);

/// Serves the process that started this one, over standard input and output, until that one ends.
pub fn work() -> io::Result<()> {
    // Either may be refused, as when this process is already nicer. It works as well without them.
    let _ = setpriority_process(None, NICENESS);
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    // A core dump would put trace text outside the store.
    lower_limit(Resource::Core, 0)?;

    let (link, (queue, queries)) = (Arc::new(Link::new()?), mpsc::channel());
    let runner = {
        let link = link.clone();
        move || queries.iter().try_for_each(|query| run(&query, &link))
    };
    let runner = thread::Builder::new().stack_size(STACK_BYTES).spawn(runner)?;
    // If that thread fails, the end of the process is what tells the other side.
    thread::spawn(|| std::process::exit(i32::from(!matches!(runner.join(), Ok(Ok(()))))));

    let mut input = BufReader::new(io::stdin());
    while let Ok((message, payload)) = protocol::receive(&mut input) {
        match message {
            ToWorker::Run(query) => queue.send(query).map_err(io::Error::other)?,
            ToWorker::Part(id) => link.deliver(id, Ok(Some(payload))),
            ToWorker::End(id, outcome) => link.deliver(id, outcome.map(|()| None)),
        }
    }
    Ok(())
}

/// How many threads a query has, and how many parts of a table it reads at once.
fn threads() -> usize {
    // To ask again would read several files of the kernel's.
    static CORES: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));
    CORES.min(MAX_THREADS)
}

fn run(query: &Query, link: &Arc<Link>) -> io::Result<()> {
    // Only Linux applies this limit to mapped memory, and it counts stacks that are never touched.
    if cfg!(target_os = "linux") {
        let allowance = OVERHEAD_BYTES + (threads() + 2) * STACK_BYTES;
        lower_limit(Resource::Data, query.memory_bytes.saturating_add(allowance) as u64)?;
    }
    // Each query has its own threads, so that their end shows that nothing of it runs on.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads())
        .max_blocking_threads(1)
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(async {
        let (rows, mut writer) = (planning::execute(query, link).await?, OutputWriter::new(link));
        output::write(rows, query.output, &mut writer).await?;
        Ok(writer.send_unsent()?)
    });
    let finished = Instant::now();
    runtime.shutdown_timeout(WIND_DOWN);
    let (outcome, is_idle) = (outcome.map_err(planning::explain), finished.elapsed() < WIND_DOWN);
    link.send(&FromWorker::Finished { outcome, is_idle }, &[])
}

fn lower_limit(resource: Resource, to: u64) -> io::Result<()> {
    let maximum = getrlimit(resource).maximum;
    let current = Some(to.min(maximum.unwrap_or(u64::MAX)));
    Ok(setrlimit(resource, Rlimit { current, maximum })?)
}

//! Helper threads. The caller works too, and never waits for a helper that has not started.
//!
//! A general pool costs tens of microseconds per call from outside it, which is as long as a
//! mid-sized step takes. These helpers spin briefly after each job, so a run of calls finds them awake.

use std::ptr::null_mut;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// How long a helper waits for another job before it sleeps.
const SPIN: Duration = Duration::from_micros(200);

/// Does `(worker, task)`. Workers are numbered below [`count`], and the caller is 0.
type Work<'a> = &'a (dyn Fn(usize, usize) + Sync);

struct Job<'a> {
    work: Work<'a>,
    tasks: usize,
    workers: usize,
}

/// A counter on a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicUsize);

static COUNT: LazyLock<usize> = LazyLock::new(|| {
    let asked = std::env::var("EVENKEEL_THREADS")
        .ok()
        .and_then(|count| count.parse().ok());
    asked
        .or_else(|| thread::available_parallelism().ok())
        .map_or(1, std::num::NonZero::get)
});

/// Whether a caller has the helpers. Any other works alone.
static BUSY: AtomicBool = AtomicBool::new(false);
static JOB: AtomicPtr<Job> = AtomicPtr::new(null_mut());
/// Counts jobs, so that a helper notices a new one.
static EPOCH: Counter = Counter(AtomicUsize::new(0));
/// Helpers that may be looking at `JOB`.
static ACTIVE: Counter = Counter(AtomicUsize::new(0));
/// The next task of each worker's share.
static NEXT: LazyLock<Vec<Counter>> =
    LazyLock::new(|| (0..count()).map(|_| Counter::default()).collect());

/// The others take over the share of a helper that could not be started.
static HELPERS: LazyLock<Vec<Thread>> = LazyLock::new(|| {
    let spawn = |worker| {
        thread::Builder::new()
            .name(format!("evenkeel-{worker}"))
            .spawn(move || help(worker))
    };
    (1..count())
        .map_while(|worker| Some(spawn(worker).ok()?.thread().clone()))
        .collect()
});

/// The number of threads that share a large step.
pub(super) fn count() -> usize {
    *COUNT
}

impl Job<'_> {
    fn share(&self, worker: usize) -> usize {
        self.tasks * worker / self.workers
    }

    /// Does a worker's own share in order, then what is left of the others'. A panic here aborts,
    /// as unwinding would free a job that other threads are reading.
    extern "C" fn drain(&self, worker: usize) {
        for owner in (worker..self.workers).chain(0..worker) {
            let end = self.share(owner + 1);
            while NEXT[owner].0.load(Relaxed) < end
                && let task = NEXT[owner].0.fetch_add(1, Relaxed)
                && task < end
            {
                (self.work)(worker, task);
            }
        }
    }
}

/// Spins until `done`, or until `limit` has passed, and lets other threads run meanwhile.
fn spin(limit: Duration, done: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    loop {
        for _ in 0..256 {
            if done() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.elapsed() > limit {
            return false;
        }
        thread::yield_now();
    }
}

fn help(worker: usize) {
    let mut seen = 0;
    loop {
        while !spin(SPIN, || EPOCH.0.load(Acquire) != seen) {
            thread::park();
        }
        seen = EPOCH.0.load(Acquire);
        ACTIVE.0.fetch_add(1, SeqCst);
        // SAFETY: `run` clears `JOB` and then waits for `ACTIVE` to be 0, before its job is dropped.
        if let Some(job) = unsafe { JOB.load(SeqCst).as_ref() }.filter(|job| worker < job.workers) {
            job.drain(worker);
        }
        ACTIVE.0.fetch_sub(1, Release);
    }
}

/// Does each task once, and returns when all are done.
pub(super) fn run(tasks: usize, work: Work) {
    if tasks < 2 || count() < 2 || BUSY.swap(true, Acquire) {
        return (0..tasks).for_each(|task| work(0, task));
    }
    let job = Job {
        work,
        tasks,
        workers: count().min(tasks),
    };
    for worker in 0..job.workers {
        NEXT[worker].0.store(job.share(worker), Relaxed);
    }
    JOB.store((&raw const job).cast_mut().cast(), SeqCst);
    EPOCH.0.fetch_add(1, Release);
    HELPERS
        .iter()
        .take(job.workers - 1)
        .for_each(Thread::unpark);
    job.drain(0);
    JOB.store(null_mut(), SeqCst);
    spin(Duration::MAX, || ACTIVE.0.load(SeqCst) == 0);
    BUSY.store(false, Release);
}

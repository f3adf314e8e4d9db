//! Helper threads. The caller works too, and never waits for a helper that has not started.
//!
//! A general pool costs tens of microseconds per call from outside it, which is as long as a
//! mid-sized step takes. These helpers spin briefly after each job, so a run of calls finds them awake.

use evenkeel_simd::memory::{LINE, prefetch};
use std::ptr::{null_mut, without_provenance};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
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

/// All that a worker shares with the others. It is one cache line, because each line that goes from
/// one core to another can take a third of a microsecond.
#[derive(Default)]
#[repr(align(128))]
struct Desk {
    /// A job that the caller offers, or [`TAKEN`] while the helper does it, or else null.
    job: AtomicPtr<Job<'static>>,
    /// The next task of this worker's share.
    next: AtomicUsize,
    /// Addresses that the job's first task will read. Asking for them all at once is quicker than
    /// following pointers to them.
    hints: [AtomicUsize; 5],
}

const TAKEN: *mut Job = std::ptr::dangling_mut();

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
static DESKS: LazyLock<Vec<Desk>> =
    LazyLock::new(|| (0..count()).map(|_| Desk::default()).collect());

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
            let (next, end) = (&DESKS[owner].next, self.share(owner + 1));
            while next.load(Relaxed) < end
                && let task = next.fetch_add(1, Relaxed)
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
    let offer = &DESKS[worker].job;
    loop {
        while !spin(SPIN, || !offer.load(Relaxed).is_null()) {
            thread::park();
        }
        prefetch(offer.load(Relaxed).cast());
        for hint in &DESKS[worker].hints {
            prefetch(without_provenance(hint.load(Relaxed)));
        }
        if let Ok(job) = offer.try_update(Acquire, Relaxed, |job| (!job.is_null()).then_some(TAKEN))
        {
            // SAFETY: `run` keeps its job until it has withdrawn the offer, or the desk is empty again.
            unsafe { &*job }.drain(worker);
            offer.store(null_mut(), Release);
        }
    }
}

/// Does each task once, and returns when all are done. `reads` are addresses that `work` starts with.
pub(super) fn run(tasks: usize, reads: [usize; 2], work: Work) {
    if tasks < 2 || count() < 2 || BUSY.swap(true, Acquire) {
        return (0..tasks).for_each(|task| work(0, task));
    }
    let job = Job {
        work,
        tasks,
        workers: count().min(tasks),
    };
    let (offered, desks) = ((&raw const job).cast_mut().cast(), &DESKS[..job.workers]);
    let helpers = &HELPERS[..HELPERS.len().min(job.workers - 1)];
    for (worker, desk) in desks.iter().enumerate() {
        desk.next.store(job.share(worker), Relaxed);
    }
    let closure = (&raw const *work).addr();
    let hints = [
        closure,
        closure + LINE,
        closure + size_of_val(work),
        reads[0],
        reads[1],
    ];
    for (helper, desk) in helpers.iter().zip(&desks[1..]) {
        (desk.hints.iter().zip(hints)).for_each(|(hint, address)| hint.store(address, Relaxed));
        desk.job.store(offered, Release);
        helper.unpark();
    }
    job.drain(0);
    for desk in &desks[1..] {
        if desk.job.load(Relaxed) == offered {
            let _ = desk
                .job
                .compare_exchange(offered, null_mut(), Relaxed, Relaxed);
        }
        spin(Duration::MAX, || desk.job.load(Acquire).is_null());
    }
    BUSY.store(false, Release);
}

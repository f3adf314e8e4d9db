//! The worker threads. The caller works too, and never waits for a worker that has not started.
//!
//! A general pool costs tens of microseconds per call from outside it, which is as long as a
//! mid-sized step takes. These workers spin briefly after each job, so a run of calls finds them awake.

pub(super) use super::settings::threads as count;

use super::affinity;
use super::float_mode::DefaultFloatMode;
use evenkeel_simd::memory::{LINE, prefetch};
use parking_lot::Mutex;
use std::ptr::{null_mut, without_provenance};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// How long a worker waits for another job before it sleeps.
const SPIN: Duration = Duration::from_micros(200);

/// Does `(worker, task)`. Workers are numbered below [`count`], and the caller is 0.
type Work<'a> = &'a (dyn Fn(usize, usize) + Sync);

struct Job<'a> {
    work: Work<'a>,
    tasks: usize,
    /// The slot of each worker that takes part.
    slots: &'a [Slot],
}

/// All that a worker shares with the others. It is one cache line, because each line that goes from
/// one core to another can take a third of a microsecond.
#[derive(Default)]
#[repr(align(128))]
struct Slot {
    /// A job that the caller offers, or [`TAKEN`] while the worker does it, or else null.
    job: AtomicPtr<Job<'static>>,
    /// The next task of this worker's share.
    next: AtomicUsize,
    /// Addresses that the job's first task will read. Prefetching them together is quicker than
    /// following pointers to them.
    hints: [AtomicUsize; 5],
}

const TAKEN: *mut Job = std::ptr::dangling_mut();

struct Workers {
    /// The process that started them. A forked child has none of them, and starts its own.
    process: u32,
    slots: &'static [Slot],
    /// Workers 1 and up. The others steal the share of one that could not be started.
    threads: Vec<Thread>,
}

/// Locked by the one caller that has the workers. Any other works alone.
static WORKERS: Mutex<Option<Workers>> = Mutex::new(None);

impl Workers {
    fn start(process: u32) -> Self {
        let slots: &[Slot] = Vec::leak((0..count()).map(|_| Slot::default()).collect());
        let spawn = |worker: usize| {
            let builder = thread::Builder::new().name(format!("evenkeel-{worker}"));
            let handle = builder.spawn(move || serve(worker, &slots[worker])).ok()?;
            Some(handle.thread().clone())
        };
        let threads = (1..slots.len()).map_while(spawn).collect();
        Self {
            process,
            slots,
            threads,
        }
    }
}

impl Job<'_> {
    /// The first task of a worker's share.
    fn share(&self, worker: usize) -> usize {
        self.tasks * worker / self.slots.len()
    }

    /// Does a worker's own share in order, then steals what is left of the others'. A panic here
    /// aborts, as unwinding would free a job that other threads are reading.
    extern "C" fn drain(&self, worker: usize) {
        for owner in (worker..self.slots.len()).chain(0..worker) {
            let (next, end) = (&self.slots[owner].next, self.share(owner + 1));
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

fn serve(worker: usize, slot: &Slot) {
    // A new thread inherits both of these from whichever caller started it.
    affinity::reset();
    let _mode = DefaultFloatMode::enter();
    let offer = &slot.job;
    loop {
        while !spin(SPIN, || !offer.load(Relaxed).is_null()) {
            thread::park();
        }
        prefetch(offer.load(Relaxed).cast());
        for hint in &slot.hints {
            prefetch(without_provenance(hint.load(Relaxed)));
        }
        if let Ok(job) = offer.try_update(Acquire, Relaxed, |job| (!job.is_null()).then_some(TAKEN))
        {
            // SAFETY: `run` keeps its job until it has withdrawn the offer, or the slot is empty again.
            unsafe { &*job }.drain(worker);
            offer.store(null_mut(), Release);
        }
    }
}

/// Does each task once, and returns when all are done. `reads` are addresses that `work` starts with.
pub(super) fn run(tasks: usize, reads: [usize; 2], work: Work) {
    let lock = (tasks > 1 && count() > 1).then(|| WORKERS.try_lock());
    let Some(mut lock) = lock.flatten() else {
        return (0..tasks).for_each(|task| work(0, task));
    };
    let process = std::process::id();
    lock.take_if(|workers| workers.process != process);
    let workers = lock.get_or_insert_with(|| Workers::start(process));
    let slots = &workers.slots[..count().min(tasks)];
    let job = Job { work, tasks, slots };
    let offered = (&raw const job).cast_mut().cast();
    for (worker, slot) in slots.iter().enumerate() {
        slot.next.store(job.share(worker), Relaxed);
    }
    let closure = (&raw const *work).addr();
    let hints = [
        closure,
        closure + LINE,
        closure + size_of_val(work),
        reads[0],
        reads[1],
    ];
    for (thread, slot) in workers.threads.iter().zip(&slots[1..]) {
        (slot.hints.iter().zip(hints)).for_each(|(hint, address)| hint.store(address, Relaxed));
        slot.job.store(offered, Release);
        thread.unpark();
    }
    job.drain(0);
    for slot in &slots[1..] {
        if slot.job.load(Relaxed) == offered {
            let _ = slot
                .job
                .compare_exchange(offered, null_mut(), Relaxed, Relaxed);
        }
        spin(Duration::MAX, || slot.job.load(Acquire).is_null());
    }
}

//! A word that threads share, which costs no atomic operation while only one thread changes any.
//!
//! A small evaluation changes six or more, and on some processors the atomic operations would be
//! half of its time. So the first thread to change one uses plain loads and stores, and says when it
//! is between the two. The second ends that for good: it says so, has the system make that known to
//! every core, and waits for the change in progress.

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::Once;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, compiler_fence};

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

/// What a thread looks at to start a [`Turn`].
struct Flags {
    /// Whether changes have to be atomic.
    shared: AtomicBool,
    /// Whether the thread may be between a load and its store.
    changing: AtomicBool,
}

impl Flags {
    const fn new(shared: bool) -> Self {
        Self {
            shared: AtomicBool::new(shared),
            changing: AtomicBool::new(false),
        }
    }
}

static FIRST: Flags = Flags::new(false);
/// Those of any thread before its first turn.
static NEWCOMERS: Flags = Flags::new(true);

thread_local! {
    /// [`FIRST`], [`NEWCOMERS`] or [`OWN`].
    static FLAGS: Cell<*const Flags> = const { Cell::new(&NEWCOMERS) };
    /// Those of a later thread, so that it writes to no line that others do.
    static OWN: Flags = const { Flags::new(true) };
}

/// Some changes to counters, one after another. A thread has one turn at a time, and does not wait
/// for another thread during it.
pub(crate) struct Turn {
    /// This thread's flags, if it is alone.
    alone: Option<NonNull<Flags>>,
}

impl Turn {
    #[inline(always)]
    pub fn new() -> Self {
        // SAFETY: the flags are static, or this thread's own, which have no destructor.
        let flags = unsafe { &*FLAGS.get() };
        flags.changing.store(true, Relaxed);
        // With the barrier in `arrive`, either that sees the store above, or this sees its own.
        compiler_fence(SeqCst);
        if !flags.shared.load(Relaxed) {
            let alone = Some(flags.into());
            return Self { alone };
        }
        std::hint::cold_path();
        flags.changing.store(false, Release);
        if std::ptr::eq(flags, &NEWCOMERS) {
            arrive();
        }
        Self { alone: None }
    }

    /// Adds, wrapping, and gives the value before.
    #[inline(always)]
    pub fn add(&self, counter: &Counter, amount: i64) -> u64 {
        self.plainly(counter, |value| value.wrapping_add_signed(amount))
            .unwrap_or_else(|| counter.0.fetch_add(amount as u64, AcqRel))
    }

    #[inline(always)]
    pub fn swap(&self, counter: &Counter, value: u64) -> u64 {
        self.plainly(counter, |_| value)
            .unwrap_or_else(|| counter.0.swap(value, AcqRel))
    }

    /// Makes a change and gives the value before, unless the change has to be atomic.
    #[inline(always)]
    fn plainly(&self, counter: &Counter, change: impl FnOnce(u64) -> u64) -> Option<u64> {
        self.alone.map(|_| {
            let before = counter.0.load(Relaxed);
            counter.0.store(change(before), Release);
            before
        })
    }
}

impl Drop for Turn {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(flags) = self.alone {
            // SAFETY: only the static `FIRST` is ever not shared.
            unsafe { flags.as_ref() }.changing.store(false, Release);
        }
    }
}

impl Counter {
    pub const fn new(value: u64) -> Self {
        Self(AtomicU64::new(value))
    }

    /// All that a thread did before it made this value is over.
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Acquire)
    }

    /// [`Turn::add`], in a turn of its own.
    #[inline(always)]
    pub fn add(&self, amount: i64) -> u64 {
        Turn::new().add(self, amount)
    }

    /// [`Turn::swap`], in a turn of its own.
    #[inline(always)]
    pub fn swap(&self, value: u64) -> u64 {
        Turn::new().swap(self, value)
    }
}

/// Gives this thread its flags.
#[cold]
fn arrive() {
    static CLAIMED: AtomicBool = AtomicBool::new(false);
    static SHARING: Once = Once::new();
    if barrier::is_offered() {
        if !CLAIMED.swap(true, Relaxed) {
            return FLAGS.set(&FIRST);
        }
        SHARING.call_once(|| {
            FIRST.shared.store(true, Relaxed);
            barrier::on_every_core();
            while FIRST.changing.load(Acquire) {
                std::thread::yield_now();
            }
        });
    }
    OWN.with(|own| FLAGS.set(own));
}

#[cfg(all(target_os = "linux", not(miri)))]
mod barrier {
    use libc::{MEMBARRIER_CMD_GLOBAL, MEMBARRIER_CMD_QUERY};
    use std::sync::LazyLock;

    fn membarrier(command: libc::c_int) -> libc::c_long {
        // SAFETY: the call reads and writes no memory.
        unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) }
    }

    pub fn is_offered() -> bool {
        static COMMANDS: LazyLock<libc::c_long> =
            LazyLock::new(|| membarrier(MEMBARRIER_CMD_QUERY).max(0));
        *COMMANDS & libc::c_long::from(MEMBARRIER_CMD_GLOBAL) != 0
    }

    /// Returns once each thread has been through a full fence, which takes some milliseconds.
    pub fn on_every_core() {
        let status = membarrier(MEMBARRIER_CMD_GLOBAL);
        assert_eq!(
            status, 0,
            "the system offered `membarrier`, and now refuses it"
        );
    }
}

#[cfg(not(all(target_os = "linux", not(miri))))]
mod barrier {
    pub fn is_offered() -> bool {
        false
    }

    pub fn on_every_core() {}
}

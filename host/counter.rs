//! A word that threads share, which costs no atomic operation while only one thread changes any.
//!
//! A small evaluation changes six or more, and on some processors the atomic operations would be
//! half of its time. So the first thread to change one uses plain loads and stores, and says when it
//! is between the two. The second ends that for good: it says so, has the system make that known to
//! every core, and waits for the change in progress.

use std::cell::Cell;
use std::sync::Once;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, compiler_fence};

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Unknown,
    First,
    Other,
}

thread_local! {
    static ROLE: Cell<Role> = const { Cell::new(Role::Unknown) };
}

struct Flags {
    /// Whether a second thread has come.
    shared: AtomicBool,
    /// Whether the first thread may be between a load and its store.
    changing: AtomicBool,
}

static FLAGS: Flags = Flags {
    shared: AtomicBool::new(false),
    changing: AtomicBool::new(false),
};

impl Counter {
    pub const fn new(value: u64) -> Self {
        Self(AtomicU64::new(value))
    }

    /// All that a thread did before it made this value is over.
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Acquire)
    }

    /// Adds, wrapping, and gives the value before.
    #[inline(always)]
    pub fn add(&self, amount: i64) -> u64 {
        self.alone(|value| value.wrapping_add_signed(amount))
            .unwrap_or_else(|| self.0.fetch_add(amount as u64, AcqRel))
    }

    #[inline(always)]
    pub fn swap(&self, value: u64) -> u64 {
        self.alone(|_| value)
            .unwrap_or_else(|| self.0.swap(value, AcqRel))
    }

    /// Makes a change and gives the value before, unless the change has to be atomic.
    #[inline(always)]
    fn alone(&self, change: impl FnOnce(u64) -> u64) -> Option<u64> {
        let role = ROLE.get();
        if role != Role::First {
            std::hint::cold_path();
            if role == Role::Unknown {
                arrive();
            }
            return None;
        }
        FLAGS.changing.store(true, Relaxed);
        // With the barrier in `arrive`, either that sees the store above, or this sees its own.
        compiler_fence(SeqCst);
        let before = (!FLAGS.shared.load(Relaxed)).then(|| {
            let before = self.0.load(Relaxed);
            self.0.store(change(before), Release);
            before
        });
        FLAGS.changing.store(false, Release);
        before
    }
}

#[cold]
fn arrive() {
    static CLAIMED: AtomicBool = AtomicBool::new(false);
    static SHARING: Once = Once::new();
    if !barrier::is_offered() {
        return ROLE.set(Role::Other);
    }
    if !CLAIMED.swap(true, Relaxed) {
        return ROLE.set(Role::First);
    }
    SHARING.call_once(|| {
        FLAGS.shared.store(true, Relaxed);
        barrier::on_every_core();
        while FLAGS.changing.load(Acquire) {
            std::thread::yield_now();
        }
    });
    ROLE.set(Role::Other);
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

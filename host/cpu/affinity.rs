//! The processors that the workers use: those that the process was allowed when it started.
//!
//! On Linux, affinity belongs to each thread and is inherited, so by the time of the first large
//! call it may be only that caller's. As in OpenMP, it is read when the program is loaded.

use std::num::NonZero;
use std::thread;

cfg_select! {
    all(target_os = "linux", not(miri)) => {
        use libc::cpu_set_t;
        use std::sync::OnceLock;

        static AT_START: OnceLock<cpu_set_t> = OnceLock::new();

        #[used]
        // SAFETY: the loader calls each function in this section, and this one needs nothing set up.
        #[unsafe(link_section = ".init_array")]
        static ON_LOAD: extern "C" fn() = {
            extern "C" fn remember() {
                if let Some(set) = current() {
                    AT_START.get_or_init(|| set);
                }
            }
            remember
        };

        fn current() -> Option<cpu_set_t> {
            // SAFETY: zeros are the empty set, and the call writes at most the size that it is given.
            unsafe {
                let mut set = std::mem::zeroed();
                (libc::sched_getaffinity(0, size_of::<cpu_set_t>(), &mut set) == 0).then_some(set)
            }
        }

        /// The process's first affinity, if this thread now has another.
        fn lost() -> Option<&'static cpu_set_t> {
            let (first, current) = (AT_START.get()?, current()?);
            // SAFETY: it only compares two initialised sets.
            (!unsafe { libc::CPU_EQUAL(first, &current) }).then_some(first)
        }

        /// Lets this thread run on all of those processors, as far as the system now allows.
        pub(super) fn reset() {
            if let Some(first) = lost() {
                // SAFETY: the call reads at most the size that it is given.
                unsafe { libc::sched_setaffinity(0, size_of::<cpu_set_t>(), first) };
            }
        }
    }
    _ => {
        fn lost() -> Option<()> {
            None
        }

        pub(super) fn reset() {}
    }
}

/// How many of those processors the process can keep busy, given any container's quota.
pub(super) fn parallelism() -> usize {
    let count = || thread::available_parallelism().map_or(1, NonZero::get);
    // That counts the calling thread's processors, so a pinned caller asks from another thread.
    let unpinned = move || {
        reset();
        count()
    };
    lost()
        .and_then(|_| thread::Builder::new().spawn(unpinned).ok()?.join().ok())
        .unwrap_or_else(count)
}

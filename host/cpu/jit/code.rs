//! Generated code in executable memory, which the system may refuse.

use evenkeel_simd::map::Operands;
use evenkeel_simd::{Bases, HAS_JIT};
use memmap2::{Mmap, MmapMut};
use std::io::ErrorKind;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Once};

type Entry = unsafe extern "sysv64" fn(&Operands, Bases, MaybeUninit<*mut f32>);

/// Position-independent code for a function of type [`Entry`], with its constants.
pub(super) struct Image {
    pub bytes: Vec<u8>,
    /// The offset of the function's first instruction.
    pub entry: usize,
    pub spill_bytes: usize,
}

/// A compiled loop.
#[derive(Clone)]
pub(crate) struct Code {
    entry: Entry,
    spill_bytes: usize,
    _pages: Arc<Mmap>,
}

static REFUSED: AtomicBool = AtomicBool::new(false);

/// Whether the system has never refused executable memory. The first call probes with one page.
pub(super) fn is_allowed() -> bool {
    static PROBE: Once = Once::new();
    HAS_JIT && {
        PROBE.call_once(|| _ = executable(&[0]));
        !REFUSED.load(Relaxed)
    }
}

/// A copy of some bytes in pages that are never writable and executable at once.
fn executable(bytes: &[u8]) -> Option<Mmap> {
    let mut pages = MmapMut::map_anon(bytes.len()).ok()?;
    pages.copy_from_slice(bytes);
    let pages = pages.make_exec();
    // A shortage of memory may pass, but a policy stays, and may log each attempt.
    if pages
        .as_ref()
        .is_err_and(|error| error.kind() != ErrorKind::OutOfMemory)
    {
        REFUSED.store(true, Relaxed);
    }
    pages.ok()
}

impl Code {
    /// `None` if the system gives no executable memory.
    pub(super) fn load(image: &Image) -> Option<Self> {
        let pages = executable(&image.bytes)?;
        Some(Self {
            // SAFETY: an image has a function of this type at its entry.
            entry: unsafe {
                std::mem::transmute::<*const u8, Entry>(pages[image.entry..].as_ptr())
            },
            spill_bytes: image.spill_bytes,
            _pages: Arc::new(pages),
        })
    }

    /// The bytes of spill slots that it needs, at the place after its inputs.
    pub fn spill_bytes(&self) -> usize {
        self.spill_bytes
    }

    /// # Safety
    /// The contract of a `map::Loop`, with inputs in the key's roles, a width that gives the
    /// key's `Row` unless it transposes, and room to spill. If it streams, the contract of `memory::stream` too.
    #[inline(always)]
    pub unsafe fn run(&self, operands: &Operands, bases: Bases) {
        // SAFETY: the caller guarantees operands that fit the key, and `self` keeps the pages mapped.
        unsafe { (self.entry)(operands, bases, MaybeUninit::uninit()) }
    }

    /// # Safety
    /// As for [`run`](Self::run), with room for the sum of each row. Only this runs a loop that sums.
    #[inline(always)]
    pub unsafe fn run_summing(&self, operands: &Operands, bases: Bases, sums: *mut f32) {
        // SAFETY: the caller guarantees the operands and `sums`, and `self` keeps the pages mapped.
        unsafe { (self.entry)(operands, bases, MaybeUninit::new(sums)) }
    }
}

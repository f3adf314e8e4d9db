//! Mapped pinned buffers. A kernel writes a small result there, which saves a copy on the stream.

use super::driver::{cuMemFreeHost, cuMemHostAlloc, output, release};
use super::stream::Stream;
use crate::runtime::RECEIVED_BYTES;
use crate::{Error, Result};
use parking_lot::Mutex;
use std::mem::MaybeUninit;

/// The flag that maps a buffer into the GPU, where it has the same address.
const DEVICE_MAP: u32 = 2;

/// The idle buffers. There is one for each thread that has waited at one time.
#[derive(Default)]
pub(super) struct PinnedBuffers(Mutex<Vec<usize>>);

impl PinnedBuffers {
    /// See [`Backend::receive`](crate::runtime::Backend::receive).
    pub fn receive<E: From<Error>>(
        &self,
        stream: &Stream,
        to: &mut [MaybeUninit<u8>],
        work: impl FnOnce(usize) -> Result<(), E>,
    ) -> Result<(), E> {
        assert!(to.len() <= RECEIVED_BYTES);
        // SAFETY: it writes an address through a valid pointer.
        let allocate = || unsafe { output(|at| cuMemHostAlloc(at, RECEIVED_BYTES, DEVICE_MAP)) };
        let idle = self.0.lock().pop();
        let address = match idle {
            Some(address) => address,
            None => stream.context.enter_relaxed(allocate)? as usize,
        };
        // SAFETY: the buffer is that long, and no other thread or launch has it.
        unsafe { (address as *mut u8).write_bytes(0, to.len()) };
        let outcome = stream.run(|| work(address));
        // SAFETY: as above, since the launches have run or the GPU runs nothing more.
        unsafe { std::ptr::copy_nonoverlapping(address as _, to.as_mut_ptr(), to.len()) };
        self.0.lock().push(address);
        outcome
    }

    pub fn free(&mut self, stream: &Stream) {
        for address in self.0.get_mut().drain(..) {
            // SAFETY: `receive` allocated the buffer, and waited for the launches that wrote to it.
            let free = || unsafe { cuMemFreeHost(address as _) };
            release(|| stream.context.enter_relaxed(free));
        }
    }
}

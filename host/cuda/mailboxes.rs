//! Blocks of the host's memory that kernels write to, which spare a small result a copy on the stream.

use super::context::Context;
use super::driver::{cuMemFreeHost, cuMemHostAlloc, output, release};
use crate::runtime::RECEIVED_BYTES;
use crate::{Error, Result};
use parking_lot::Mutex;
use std::mem::MaybeUninit;
use std::sync::Arc;

/// The flag that maps a block into the GPU, where it has the same address.
const DEVICE_MAP: u32 = 2;

/// There is a block for each thread that has waited at one time.
pub(super) struct Mailboxes {
    context: Arc<Context>,
    idle: Mutex<Vec<usize>>,
}

impl Mailboxes {
    pub fn new(context: Arc<Context>) -> Self {
        let idle = Mutex::default();
        Self { context, idle }
    }

    /// See [`Backend::receive`](crate::runtime::Backend::receive).
    pub fn receive<E: From<Error>>(
        &self,
        to: &mut [MaybeUninit<u8>],
        work: impl FnOnce(usize) -> Result<(), E>,
    ) -> Result<(), E> {
        assert!(to.len() <= RECEIVED_BYTES);
        let idle = self.idle.lock().pop();
        let address = idle.map_or_else(|| self.allocate(), Ok)?;
        // SAFETY: the block is that long, and nothing else has it.
        unsafe { (address as *mut u8).write_bytes(0, to.len()) };
        let (launched, waited) = (work(address), self.context.finish());
        // SAFETY: as above. The steps have run, or the device runs nothing more.
        unsafe {
            to.as_mut_ptr()
                .copy_from_nonoverlapping(address as _, to.len())
        };
        self.idle.lock().push(address);
        launched.and(waited.map_err(E::from))
    }

    #[cold]
    fn allocate(&self) -> Result<usize> {
        self.context.bound(|| {
            // SAFETY: it writes an address through a valid pointer.
            let block = unsafe { output(|at| cuMemHostAlloc(at, RECEIVED_BYTES, DEVICE_MAP)) };
            Ok(block? as usize)
        })
    }
}

impl Drop for Mailboxes {
    fn drop(&mut self) {
        for &address in &*self.idle.get_mut() {
            // SAFETY: `allocate` made it, and the steps that wrote to it have run.
            let free = || unsafe { cuMemFreeHost(address as _) };
            release(|| self.context.bound(free));
        }
    }
}

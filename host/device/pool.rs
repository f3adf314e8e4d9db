//! A bounded free list, which spares warm calls the driver and the page faults.

use super::{Backend, Stats};
use crate::{Error, Result};
use parking_lot::Mutex;
use std::collections::VecDeque;

/// The address of every empty buffer.
const EMPTY: usize = 256;

#[derive(Default)]
pub(crate) struct Pool(Mutex<State>);

#[derive(Default)]
struct State {
    /// The free blocks of each size class, oldest first.
    classes: Vec<VecDeque<Block>>,
    clock: u64,
    poison: bool,
    held: usize,
    pooled: usize,
    allocated: u64,
}

struct Block {
    address: usize,
    bytes: usize,
    freed: u64,
}

/// A size's class and the size of that class's blocks: multiples of 64, at most 8 to a doubling.
#[inline]
fn class_of(bytes: usize) -> (usize, usize) {
    let shift = (bytes | 512).ilog2() as usize - 3;
    let units = bytes.div_ceil(1 << shift);
    ((shift - 6) * 8 + units, units << shift)
}

impl State {
    #[inline]
    fn keep(&mut self, class: usize, address: usize, bytes: usize, first_to_go: bool) {
        if self.classes.len() <= class {
            self.classes.resize_with(class + 1, VecDeque::new);
        }
        self.clock += 1;
        self.pooled += bytes;
        if first_to_go {
            self.classes[class].push_front(Block {
                address,
                bytes,
                freed: 0,
            });
        } else {
            self.classes[class].push_back(Block {
                address,
                bytes,
                freed: self.clock,
            });
        }
    }

    fn remove_oldest(&mut self) -> Option<Block> {
        let age =
            |class: &&mut VecDeque<Block>| class.front().map_or(u64::MAX, |block| block.freed);
        let block = self.classes.iter_mut().min_by_key(age)?.pop_front()?;
        self.pooled -= block.bytes;
        Some(block)
    }
}

impl Pool {
    /// The address of `bytes` uninitialised bytes. If memory is short, it empties the pool and retries.
    #[inline]
    pub fn take(&self, backend: &impl Backend, bytes: u128) -> Result<usize> {
        let exhausted = || Error::OutOfMemory {
            device: backend.to_string(),
            bytes,
        };
        if bytes == 0 {
            return Ok(EMPTY);
        }
        let (class, size) = class_of(isize::try_from(bytes).map_err(|_| exhausted())? as usize);
        let mut state = self.0.lock();
        let recycled = state.classes.get_mut(class).and_then(VecDeque::pop_back);
        let address = match &recycled {
            Some(block) => {
                state.pooled -= size;
                block.address
            }
            None => {
                drop(state);
                let address = self.allocate(backend, size)?.ok_or_else(exhausted)?;
                state = self.0.lock();
                address
            }
        };
        state.held += size;
        state.allocated += size as u64;
        if state.poison && recycled.is_some() {
            drop(state);
            // SAFETY: the block is of that size, and is no longer anyone else's.
            unsafe {
                backend
                    .fill(address, size, 0xFF)
                    .inspect_err(|_| self.give(backend, address, size))?
            };
        }
        Ok(address)
    }

    #[cold]
    fn allocate(&self, backend: &impl Backend, size: usize) -> Result<Option<usize>> {
        if let Some(address) = backend.allocate(size)? {
            return Ok(Some(address));
        }
        self.trim(backend)?;
        backend.allocate(size)
    }

    /// # Safety
    /// `take` gave this address for these bytes, and every use of it is already enqueued.
    #[inline]
    pub unsafe fn give(&self, backend: &impl Backend, address: usize, bytes: usize) {
        if bytes == 0 {
            return;
        }
        let (class, bytes) = class_of(bytes);
        let mut state = self.0.lock();
        state.held -= bytes;
        // A block that could never stay goes first, and takes no others with it.
        let oversized = bytes > backend.pool_limit();
        state.keep(class, address, bytes, oversized);
        if state.pooled > backend.pool_limit() {
            drop(state);
            // A block that cannot be freed stays in the pool, for the next try.
            let _ = self.shrink(backend, backend.pool_limit());
        }
    }

    pub fn trim(&self, backend: &impl Backend) -> Result<()> {
        backend.synchronize()?;
        self.shrink(backend, 0)
    }

    #[cold]
    fn shrink(&self, backend: &impl Backend, limit: usize) -> Result<()> {
        let mut state = self.0.lock();
        while state.pooled > limit
            && let Some(Block { address, bytes, .. }) = state.remove_oldest()
        {
            // SAFETY: the block came from `allocate`, and was in the pool, so nothing will use it.
            unsafe { backend.free(address, bytes) }
                .inspect_err(|_| state.keep(class_of(bytes).0, address, bytes, true))?;
        }
        Ok(())
    }

    pub fn set_poison(&self, poison: bool) {
        self.0.lock().poison = poison;
    }

    pub fn stats(&self) -> Stats {
        let state = self.0.lock();
        Stats {
            bytes_held: state.held,
            bytes_pooled: state.pooled,
            bytes_allocated: state.allocated,
            ..Stats::default()
        }
    }
}

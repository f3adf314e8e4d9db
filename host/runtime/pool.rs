//! A bounded caching allocator, which spares warm calls the driver and the page faults.

use super::{Backend, Stats};
use crate::{Error, Result};
use parking_lot::Mutex;
use std::collections::VecDeque;

/// The address of every empty buffer.
const EMPTY: usize = 256;

/// The bytes that the pool may keep however little has been live.
const FLOOR: usize = 16 << 20;

pub(crate) struct Pool(Mutex<State>);

struct State {
    /// The free blocks of each size class, oldest first.
    classes: Vec<VecDeque<Block>>,
    clock: u64,
    /// The bytes in use, the most that have been since the last trim, and the bytes that are free.
    held: usize,
    peak: usize,
    pooled: usize,
    allocated: u64,
    /// The user's bound on `pooled`.
    limit: Option<usize>,
    poison: bool,
}

struct Block {
    address: usize,
    bytes: usize,
    freed: u64,
}

/// A positive size's class, and the size of that class's blocks: multiples of 64, at most 8 to a doubling.
#[inline]
const fn class_of(bytes: usize) -> (usize, usize) {
    let shift = ((bytes - 1) | 512).ilog2() as usize - 3;
    let units = ((bytes - 1) >> shift) + 1;
    ((shift - 6) * 8 + units, units << shift)
}

impl State {
    /// The most bytes to keep free. Unless the user has set that, the pool and the live buffers
    /// together take at most twice what has been live, and the pool at most half of what is left.
    #[inline]
    fn limit(&self, backend: &impl Backend) -> usize {
        match self.limit {
            Some(limit) => limit,
            None if self.pooled <= FLOOR => FLOOR,
            None => {
                let spare = backend.capacity().saturating_sub(self.held) / 2;
                (self.peak.saturating_mul(2) - self.held)
                    .min(spare)
                    .max(FLOOR)
            }
        }
    }

    #[inline]
    fn hold(&mut self, bytes: usize) {
        self.held += bytes;
        self.peak = self.peak.max(self.held);
        self.allocated += bytes as u64;
    }

    /// Frees the oldest blocks until `limit` bytes are left. One that cannot be freed stays.
    #[cold]
    fn shrink(&mut self, backend: &impl Backend, limit: usize) -> Result<()> {
        // A block that could never stay goes first, and takes no others with it.
        let age = |class: &&mut VecDeque<Block>| {
            class
                .front()
                .map(|block| (block.bytes <= limit, block.freed))
        };
        while self.pooled > limit
            && let Some(class) = self
                .classes
                .iter_mut()
                .filter(|class| !class.is_empty())
                .min_by_key(age)
        {
            let Block { address, bytes, .. } = class[0];
            // SAFETY: the block came from `allocate`, and is in the pool, so nothing will use it.
            unsafe { backend.free(address, bytes)? };
            class.pop_front();
            self.pooled -= bytes;
        }
        Ok(())
    }

    /// Shrinks to the limit. A failure is left for the next try.
    #[inline]
    fn keep_within_limit(&mut self, backend: &impl Backend) {
        let limit = self.limit(backend);
        if self.pooled > limit {
            let _ = self.shrink(backend, limit);
        }
    }
}

impl Pool {
    pub const fn new() -> Self {
        Self(Mutex::new(State {
            classes: Vec::new(),
            clock: 0,
            held: 0,
            peak: 0,
            pooled: 0,
            allocated: 0,
            limit: None,
            poison: false,
        }))
    }

    /// The address of `bytes` uninitialised bytes. If memory is short, it empties the pool and retries.
    #[inline]
    pub fn take(&self, backend: &impl Backend, bytes: u128) -> Result<usize, Box<Error>> {
        let (class, size) = match isize::try_from(bytes) {
            Ok(0) => return Ok(EMPTY),
            Ok(bytes) => class_of(bytes as usize),
            Err(_) => return Err(exhausted(backend, bytes)),
        };
        let mut state = self.0.lock();
        let Some(Block { address, .. }) = state.classes.get_mut(class).and_then(VecDeque::pop_back)
        else {
            drop(state);
            return self
                .allocate(backend, size)?
                .ok_or_else(|| exhausted(backend, bytes));
        };
        state.pooled -= size;
        state.hold(size);
        if state.poison {
            drop(state);
            // SAFETY: the block is of that size, and has left the pool.
            unsafe {
                (backend.fill(address, size, 0xFF))
                    .inspect_err(|_| self.give(backend, address, size))?
            };
        }
        Ok(address)
    }

    #[cold]
    fn allocate(&self, backend: &impl Backend, size: usize) -> Result<Option<usize>> {
        let mut address = backend.allocate(size)?;
        if address.is_none() {
            self.trim(backend)?;
            address = backend.allocate(size)?;
        }
        Ok(address.inspect(|_| {
            let mut state = self.0.lock();
            state.hold(size);
            state.keep_within_limit(backend);
        }))
    }

    /// # Safety
    /// `take` gave this address for these bytes, and every use of it is already enqueued.
    #[inline]
    pub unsafe fn give(&self, backend: &impl Backend, address: usize, bytes: usize) {
        if bytes == 0 {
            return;
        }
        let ((class, bytes), state) = (class_of(bytes), &mut *self.0.lock());
        if state.classes.len() <= class {
            state.classes.resize_with(class + 1, VecDeque::new);
        }
        (state.held, state.pooled, state.clock) =
            (state.held - bytes, state.pooled + bytes, state.clock + 1);
        state.classes[class].push_back(Block {
            address,
            bytes,
            freed: state.clock,
        });
        state.keep_within_limit(backend);
    }

    /// Frees every block, and forgets how much has been live.
    pub fn trim(&self, backend: &impl Backend) -> Result<()> {
        backend.synchronize()?;
        let mut state = self.0.lock();
        state.peak = state.held;
        state.shrink(backend, 0)
    }

    pub fn set_limit(&self, backend: &impl Backend, limit: Option<usize>) {
        let mut state = self.0.lock();
        state.limit = limit;
        state.keep_within_limit(backend);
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

#[cold]
fn exhausted(backend: &impl Backend, bytes: u128) -> Box<Error> {
    let device = backend.to_string();
    Box::new(Error::OutOfMemory { device, bytes })
}

//! A bounded free list, which spares warm calls the driver and the page faults.

use super::Backend;
use crate::Stats;
use crate::counter::{Counter, Turn};
use crate::{Error, Result};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The address of every empty buffer.
const EMPTY: usize = 256;

/// Blocks of at most this many bytes can be spares.
const SMALL: usize = 32 << 10;

pub(crate) struct Pool {
    state: Mutex<State>,
    /// Free blocks of each small class, or 0, to be had without the lock. `state` counts them as held.
    spares: [[Counter; 2]; class_of(SMALL).0 + 1],
    poison: AtomicBool,
    allocated: Counter,
}

struct State {
    /// The free blocks of each size class, oldest first.
    classes: Vec<VecDeque<Block>>,
    clock: u64,
    held: usize,
    pooled: usize,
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

/// [`class_of`] a size from 1 to [`SMALL`], by a table.
#[inline(always)]
fn small_class_of(bytes: usize) -> (usize, usize) {
    static CLASSES: [(u16, u16); SMALL / 64] = {
        let (mut classes, mut at) = ([(0, 0); _], 0);
        while at < classes.len() {
            let (class, size) = class_of(64 * at + 1);
            (classes[at], at) = ((class as u16, size as u16), at + 1);
        }
        classes
    };
    let (class, size) = CLASSES[(bytes - 1) / 64];
    (class.into(), size.into())
}

/// The size of the blocks of each class that can have a spare.
fn small_sizes() -> impl Iterator<Item = usize> {
    std::iter::successors(Some(class_of(1).1), |size| Some(class_of(size + 1).1))
        .take_while(|&size| size <= SMALL)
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
    pub const fn new() -> Self {
        Self {
            state: Mutex::new(State {
                classes: Vec::new(),
                clock: 0,
                held: 0,
                pooled: 0,
            }),
            spares: [const { [const { Counter::new(0) }; _] }; _],
            poison: AtomicBool::new(false),
            allocated: Counter::new(0),
        }
    }

    /// The address of `bytes` uninitialised bytes. If memory is short, it empties the pool and retries.
    #[inline(always)]
    pub fn take(&self, backend: &impl Backend, bytes: u128) -> Result<usize, Box<Error>> {
        if (1..=SMALL as u128).contains(&bytes) {
            let ((class, size), turn) = (small_class_of(bytes as usize), Turn::new());
            if let Some(address) = self.take_spare(&turn, class) {
                turn.add(&self.allocated, size as i64);
                drop(turn);
                return self.reuse(backend, address, size);
            }
        }
        self.take_listed(backend, bytes)
    }

    #[inline(always)]
    fn take_spare(&self, turn: &Turn, class: usize) -> Option<usize> {
        let spare = self.spares[class].iter().find(|spare| spare.get() != 0)?;
        Some(turn.swap(spare, 0) as usize).filter(|&address| address != 0)
    }

    #[inline(never)]
    fn take_listed(&self, backend: &impl Backend, bytes: u128) -> Result<usize, Box<Error>> {
        let exhausted = || Error::OutOfMemory {
            device: backend.to_string(),
            bytes,
        };
        if bytes == 0 {
            return Ok(EMPTY);
        }
        let (class, size) = class_of(isize::try_from(bytes).map_err(|_| exhausted())? as usize);
        let mut state = self.state.lock();
        let recycled = state.classes.get_mut(class).and_then(VecDeque::pop_back);
        let address = match &recycled {
            Some(block) => {
                state.pooled -= size;
                block.address
            }
            None => {
                drop(state);
                let address = self.allocate(backend, size)?.ok_or_else(exhausted)?;
                state = self.state.lock();
                address
            }
        };
        state.held += size;
        drop(state);
        self.allocated.add(size as i64);
        match recycled {
            Some(_) => self.reuse(backend, address, size),
            None => Ok(address),
        }
    }

    /// Hands out a block that has been used before.
    #[inline(always)]
    fn reuse(
        &self,
        backend: &impl Backend,
        address: usize,
        size: usize,
    ) -> Result<usize, Box<Error>> {
        if self.poison.load(Relaxed) {
            std::hint::cold_path();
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
    #[inline(always)]
    pub unsafe fn give(&self, backend: &impl Backend, mut address: usize, bytes: usize) {
        if (1..=SMALL).contains(&bytes) {
            let [first, second] = &self.spares[small_class_of(bytes).0];
            let spare = if first.get() == 0 { first } else { second };
            address = spare.swap(address as u64) as usize;
        }
        if address != 0 && bytes != 0 {
            self.list(backend, address, bytes);
        }
    }

    /// Adds a free block, which the state counts as held, to its class.
    #[inline(never)]
    fn list(&self, backend: &impl Backend, address: usize, bytes: usize) {
        let (class, bytes) = class_of(bytes);
        let mut state = self.state.lock();
        state.held -= bytes;
        // A block that could never stay goes first, and takes no others with it.
        let oversized = bytes > backend.capacity() / 4;
        state.keep(class, address, bytes, oversized);
        if state.pooled > backend.capacity() / 4 {
            drop(state);
            // A block that cannot be freed stays in the pool, for the next try.
            let _ = self.shrink(backend, backend.capacity() / 4);
        }
    }

    pub fn trim(&self, backend: &impl Backend) -> Result<()> {
        backend.synchronize()?;
        for size in small_sizes() {
            for spare in &self.spares[class_of(size).0] {
                if let address @ 1.. = spare.swap(0) {
                    self.list(backend, address as usize, size);
                }
            }
        }
        self.shrink(backend, 0)
    }

    #[cold]
    fn shrink(&self, backend: &impl Backend, limit: usize) -> Result<()> {
        let mut state = self.state.lock();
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
        self.poison.store(poison, Relaxed);
    }

    pub fn stats(&self) -> Stats {
        let state = self.state.lock();
        let spares = |size: usize| {
            self.spares[class_of(size).0]
                .iter()
                .filter(|spare| spare.get() != 0)
        };
        let spare: usize = small_sizes().map(|size| size * spares(size).count()).sum();
        Stats {
            bytes_held: state.held - spare,
            bytes_pooled: state.pooled + spare,
            bytes_allocated: self.allocated.get(),
            ..Stats::default()
        }
    }
}

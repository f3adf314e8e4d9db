//! The kernels: each walks one class of layouts, and leaves the elements to its holes.
//!
//! Each hole named `begin..` comes before the loop, `tile` is a thread's work for one turn of it,
//! and `finish` turns a finished reduction into results.

use super::bins::bin_at;
use super::index::Index;
use super::shared;
use crate::gpu::collective::{Accumulator, WARP, reduce_group};
use crate::gpu::hardware::{draw, store, store_shared_64};
use crate::gpu::seam::{barrier, block_count, block_index, thread_index};
use crate::walk::{BINS_AT_ONCE, BLOCK, Bins, Columns, EMPTY, Flat, Rows, Tiles};

/// Accumulators that the splicer holds, with the bytes that they take in memory.
pub struct Spliced(pub u64);

macro_rules! spliced {
    ($($name:ident($($this:ident)+, $operand:ident: $type:ty);)*) => {$(
        #[inline(always)]
        unsafe fn $name(&$($this)+, $operand: $type) {
            // SAFETY: the splicer fills the hole with code that does what the method says.
            unsafe { hole!($name, $operand) };
        }
    )*};
}

impl Accumulator for Spliced {
    #[inline(always)]
    fn size(&self) -> u64 {
        self.0
    }

    #[inline(always)]
    fn reset(&mut self) {
        // SAFETY: the hole only sets registers.
        unsafe { hole!(reset) };
    }

    spliced! {
        merge_lane(mut self, lane: u32);
        copy_lane(mut self, lane: u32);
        save(self, slot: u64);
        merge_slot(mut self, slot: u64);
    }
}

/// Hands an index to a hole.
macro_rules! pass {
    ($name:ident, $index:expr) => {
        hole!($name, Into::<u64>::into($index))
    };
}

/// If `WHOLE`, a period is whole blocks, so that every thread has a place in it.
#[inline(always)]
unsafe fn flat<I: Index, const WHOLE: bool>(walk: Flat) {
    let (turn, block) = block_index().split(walk.across);
    let place = I::from(block).scaled(BLOCK.into(), thread_index().into());
    let place = place.scaled(I::truncated(walk.lanes), 0.into());
    if !WHOLE && place >= I::truncated(walk.period) {
        return;
    }
    let mut period = I::from(turn).scaled(I::truncated(walk.per_block), 0.into());
    let end = period.scaled(1.into(), I::truncated(walk.per_block));
    // SAFETY: the contract of `templates`.
    unsafe {
        pass!(begin, place);
        loop {
            pass!(tile, period);
            period += I::truncated(walk.per_tile);
            if period >= end || period >= I::truncated(walk.periods) {
                break;
            }
        }
    }
}

#[inline(always)]
unsafe fn bins<I: Index>(walk: Bins) {
    let len = walk.len as u32;
    macro_rules! each {
        ($index:ident below $end:expr, $step:expr => $body:expr) => {
            let mut $index = thread_index();
            while $index < $end {
                $body;
                $index += $step;
            }
        };
    }
    // SAFETY: the contract of `templates`. Barriers separate the atomics on a bin from its other
    // uses, and the first word of shared memory is no bin.
    unsafe {
        let cells = walk.pitch as u32 * walk.copies as u32;
        each!(cell below cells, BLOCK => store_shared_64(bin_at(cell), EMPTY));
        barrier();
        hole!(
            begin_copy,
            (thread_index() & (walk.copies as u32 - 1)) * walk.pitch as u32
        );
        hole!(begin_shared, block_count() > 1);
        flat::<I, true>(walk.flat);
        hole!(drain);
        barrier();
        if block_count() > 1 {
            each!(bin below len, BLOCK => hole!(flush, bin));
            if !is_last(walk.ticket, block_count(), shared()) {
                return;
            }
        }
        each!(bin below len, BINS_AT_ONCE * BLOCK => hole!(finish, bin));
    }
}

#[inline(always)]
unsafe fn tiles<I: Index>(walk: Tiles) {
    let (rest, across) = block_index().split(walk.across);
    let (matrix, down) = rest.split(walk.down);
    let corner = |block: u32, side: u64| I::from(block).scaled(I::truncated(side), 0.into());
    // SAFETY: the contract of `templates`.
    unsafe {
        hole!(begin_lane, thread_index() % WARP);
        hole!(begin_warp, thread_index() / WARP);
        hole!(begin_matrix, matrix);
        pass!(begin_row, corner(down, walk.height));
        pass!(begin, corner(across, walk.width));
        hole!(tile);
    }
}

/// Whether this block is the last of `splits` to get here, and so can read what all have saved.
///
/// # Safety
/// The whole block calls it, after saving. `ticket` is those blocks' own, and `flag` is a word of
/// shared memory.
#[inline(always)]
unsafe fn is_last(ticket: u64, splits: u32, flag: u64) -> bool {
    let flag = flag as *mut u32;
    // SAFETY: drawing orders every block's saves before its ticket, and the last ticket before
    // the reads. The barriers do the same for `flag`.
    unsafe {
        barrier();
        if thread_index() == 0 {
            let last = draw(ticket) == splits - 1;
            if last {
                store(ticket, 4, [0; 4]);
            }
            flag.write(last.into());
        }
        barrier();
        let last = flag.read() != 0;
        barrier();
        last
    }
}

/// Becomes the merge of every `stride`th slot of `count`, from this thread's own on.
///
/// # Safety
/// Those slots are at `slots`, and are saved.
#[inline(always)]
unsafe fn merge_slots(accumulator: &mut Spliced, slots: u64, count: u32, stride: u32) {
    let (mut at, size) = (thread_index(), accumulator.size());
    let slot = |at: u32| slots + u64::from(at) * size;
    accumulator.reset();
    // SAFETY: each index is below `count`.
    unsafe {
        // Two at a time, so that their loads overlap.
        while at + stride < count {
            accumulator.merge_slot(slot(at));
            accumulator.merge_slot(slot(at + stride));
            at += 2 * stride;
        }
        if at < count {
            accumulator.merge_slot(slot(at));
        }
    }
}

/// If `RESIDENT`, one tile holds the whole row, and its hole does the reducing.
#[inline(always)]
unsafe fn rows<I: Index, const RESIDENT: bool>(walk: Rows) {
    let (set, split) = block_index().split(walk.splits);
    let (group, mut splits) = (walk.group as u32, walk.splits.value as u32);
    // A group that is no power of two is the whole block.
    let span = u32::BITS - (group - 1).leading_zeros();
    let member = thread_index() & ((1 << span) - 1);
    let row = I::from(set).scaled(
        I::truncated(walk.per_block),
        (thread_index() >> span).into(),
    );
    let per_tile = I::truncated(walk.per_tile);
    let mut at = I::from(split).scaled(
        per_tile,
        I::from(member).scaled(I::truncated(walk.lanes), 0.into()),
    );
    let accumulator = &mut Spliced(walk.partials.size);
    // SAFETY: the contract of `templates`. A row is split only where a group is the whole block.
    unsafe {
        hole!(begin_member, member);
        pass!(begin, row);
        if RESIDENT {
            return pass!(tile, at);
        }
        while at < I::truncated(walk.end) {
            pass!(tile, at);
            at += per_tile.scaled(splits.into(), 0.into());
        }
        loop {
            reduce_group(accumulator, group, shared());
            if splits == 1 {
                break;
            }
            let slots = walk.partials.states + u64::from(set * splits) * accumulator.size();
            if member == 0 {
                accumulator.save(slots + u64::from(split) * accumulator.size());
            }
            if !is_last(walk.partials.tickets + u64::from(set) * 4, splits, shared()) {
                return;
            }
            merge_slots(accumulator, slots, splits, BLOCK);
            splits = 1;
        }
        if member == 0 {
            hole!(finish);
        }
    }
}

#[inline(always)]
unsafe fn columns<I: Index>(walk: Columns) {
    let (split, set) = block_index().split(walk.across);
    let (thread, width, mut splits) = (thread_index(), walk.width as u32, walk.splits as u32);
    let first = I::from(set).scaled(width.into(), 0.into());
    let per_tile = I::truncated(walk.per_tile);
    let mut row = I::from(split).scaled(per_tile, 0.into());
    let (accumulator, size) = (&mut Spliced(walk.partials.size), walk.partials.size);
    // SAFETY: the contract of `templates`. Barriers separate each write of a slot from its reads.
    unsafe {
        hole!(begin_lane, thread * walk.lanes as u32);
        pass!(begin, first);
        while row < I::truncated(walk.end) {
            pass!(tile, row);
            row += per_tile.scaled(splits.into(), 0.into());
        }
        hole!(spill, shared());
        barrier();
        // Fold a matrix of slots down to one row: first the block's lanes, then the blocks' partials.
        let (mut slots, mut depth) = (shared(), walk.depth as u32);
        loop {
            let mut parts = BLOCK.checked_div(width).unwrap_or(0);
            merge_slots(
                accumulator,
                slots,
                if thread < parts * width {
                    depth * width
                } else {
                    0
                },
                parts * width,
            );
            while parts > 1 {
                let half = parts.div_ceil(2);
                barrier();
                accumulator.save(shared() + u64::from(thread) * size);
                barrier();
                if thread < (parts - half) * width {
                    accumulator.merge_slot(shared() + u64::from(thread + half * width) * size);
                }
                parts = half;
            }
            if splits == 1 {
                break;
            }
            slots = walk.partials.states + u64::from(set * splits * width) * size;
            if thread < width {
                accumulator.save(slots + u64::from(split * width + thread) * size);
            }
            if !is_last(walk.partials.tickets + u64::from(set) * 4, splits, shared()) {
                return;
            }
            (depth, splits) = (splits, 1);
        }
        if thread < width {
            pass!(finish, first.scaled(1.into(), thread.into()));
        }
    }
}

macro_rules! entries {
    ($($name:ident($type:ty) = $kernel:expr;)*) => {$(
        // SAFETY: the contract of `templates`.
        entry!($name(walk: $type) { unsafe { $kernel(walk) } });
    )*};
}

entries! {
    flat_32(Flat) = flat::<u32, false>;
    flat_64(Flat) = flat::<u64, false>;
    bins_32(Bins) = bins::<u32>;
    bins_64(Bins) = bins::<u64>;
    tiles_32(Tiles) = tiles::<u32>;
    tiles_64(Tiles) = tiles::<u64>;
    rows_32(Rows) = rows::<u32, false>;
    rows_64(Rows) = rows::<u64, false>;
    resident_32(Rows) = rows::<u32, true>;
    resident_64(Rows) = rows::<u64, true>;
    columns_32(Columns) = columns::<u32>;
    columns_64(Columns) = columns::<u64>;
}

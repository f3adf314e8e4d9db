//! The kernels: each implements one thread mapping, and leaves the elements to its holes.
//!
//! Each hole named `begin..` comes before the loop, `tile` is a thread's work for one iteration,
//! and `finish` turns a finished reduction into results.

use super::bins::bin_at;
use super::index::Index;
use super::shared;
use crate::gpu::collective::{Accumulator, WARP, reduce_group};
use crate::gpu::compiler::{barrier, block_count, block_index, thread_index};
use crate::gpu::hardware::{store, store_shared_64, take_ticket};
use crate::mapping::{BINS_AT_ONCE, BLOCK, Bins, Columns, EMPTY, Flat, Rows, Transpose, Workspace};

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

/// Passes an index to a hole.
macro_rules! pass {
    ($name:ident, $index:expr) => {
        hole!($name, Into::<u64>::into($index))
    };
}

/// If `WHOLE`, a period is whole blocks, so that every thread has a phase in it.
#[inline(always)]
unsafe fn flat<I: Index, const WHOLE: bool>(params: Flat) {
    let (strip, block) = block_index().split(params.across);
    let phase = I::from(block).mad(BLOCK.into(), thread_index().into());
    let phase = phase.mad(I::truncated(params.pack_len), 0.into());
    if !WHOLE && phase >= I::truncated(params.period) {
        return;
    }
    let mut period = I::from(strip).mad(I::truncated(params.per_block), 0.into());
    let end = period.mad(1.into(), I::truncated(params.per_block));
    // SAFETY: the host fills each hole with code for valid addresses.
    unsafe {
        pass!(begin, phase);
        loop {
            pass!(tile, period);
            period += I::truncated(params.per_tile);
            if period >= end || period >= I::truncated(params.periods) {
                break;
            }
        }
    }
}

#[inline(always)]
unsafe fn bins<I: Index>(params: Bins) {
    let len = params.len as u32;
    macro_rules! each {
        ($index:ident below $end:expr, $step:expr => $body:expr) => {
            let mut $index = thread_index();
            while $index < $end {
                $body;
                $index += $step;
            }
        };
    }
    // SAFETY: the host fills each hole with code for valid addresses. Barriers separate the atomics on a bin from its other
    // uses, and the first word of shared memory is no bin.
    unsafe {
        let cells = params.pitch as u32 * params.copies as u32;
        each!(cell below cells, BLOCK => store_shared_64(bin_at(cell), EMPTY));
        barrier();
        hole!(
            begin_copy,
            (thread_index() & (params.copies as u32 - 1)) * params.pitch as u32
        );
        hole!(begin_split, block_count() > 1);
        flat::<I, true>(params.flat);
        hole!(drain);
        barrier();
        if block_count() > 1 {
            each!(bin below len, BLOCK => hole!(flush, bin));
            if !is_last(params.ticket, block_count()) {
                return;
            }
        }
        each!(bin below len, BINS_AT_ONCE * BLOCK => hole!(finish, bin));
    }
}

#[inline(always)]
unsafe fn transpose<I: Index>(params: Transpose) {
    let (rest, across) = block_index().split(params.across);
    let (matrix, down) = rest.split(params.down);
    let corner = |block: u32, side: u64| I::from(block).mad(I::truncated(side), 0.into());
    // SAFETY: the host fills each hole with code for valid addresses.
    unsafe {
        hole!(begin_lane, thread_index() % WARP);
        hole!(begin_warp, thread_index() / WARP);
        hole!(begin_matrix, matrix);
        pass!(begin_row, corner(down, params.height));
        pass!(begin, corner(across, params.width));
    }
}

/// Whether this block is the last of `splits` to get here, and so can read what all have saved.
///
/// # Safety
/// The whole block calls it, after saving. `ticket` is those blocks' own. It overwrites the first
/// word of shared memory.
#[inline(always)]
unsafe fn is_last(ticket: u64, splits: u32) -> bool {
    let flag = shared() as *mut u32;
    // SAFETY: the atomic releases every block's saves, and acquires them for the last block's
    // reads. The barriers do the same for `flag`.
    unsafe {
        barrier();
        if thread_index() == 0 {
            let last = take_ticket(ticket) == splits - 1;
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

/// Sets the accumulator to the merge of every `stride`th slot of `count`, from this thread's own on.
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
unsafe fn rows<I: Index, const RESIDENT: bool>(params: Rows) {
    let (set, split) = block_index().split(params.splits);
    let (group, mut splits) = (params.group as u32, params.splits.value as u32);
    // A group that is no power of two is the whole block.
    let group_bits = u32::BITS - (group - 1).leading_zeros();
    let member = thread_index() & ((1 << group_bits) - 1);
    let row = I::from(set).mad(
        I::truncated(params.per_block),
        (thread_index() >> group_bits).into(),
    );
    let per_tile = I::truncated(params.per_tile);
    let mut at = I::from(split).mad(
        per_tile,
        I::from(member).mad(I::truncated(params.pack_len), 0.into()),
    );
    let accumulator = &mut Spliced(params.accumulator_bytes);
    let Workspace { tickets, slots } = params.workspace;
    // SAFETY: the host fills each hole with code for valid addresses. A row is split only where a group is the whole block.
    unsafe {
        hole!(begin_member, member);
        pass!(begin, row);
        if RESIDENT {
            return pass!(tile, at);
        }
        while at < I::truncated(params.end) {
            pass!(tile, at);
            at += per_tile.mad(splits.into(), 0.into());
        }
        loop {
            reduce_group(accumulator, group, shared());
            if splits == 1 {
                break;
            }
            let slots = slots + u64::from(set * splits) * accumulator.size();
            if member == 0 {
                accumulator.save(slots + u64::from(split) * accumulator.size());
            }
            if !is_last(tickets + u64::from(set) * 4, splits) {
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

/// Runs `reduce_columns` for each reduction, on `depth` rows of slots: the block's own accumulators,
/// which go through shared memory, or else the blocks' results.
///
/// # Safety
/// The whole block calls it. Slots that are not in shared memory are saved.
#[inline(always)]
unsafe fn reduce_slots(slots: u64, depth: u32, is_shared: bool) {
    // SAFETY: the caller guarantees that the whole block reaches the barriers in the last hole.
    unsafe {
        hole!(reduce_slots, slots);
        hole!(reduce_depth, depth);
        hole!(reduce_shared, is_shared);
        hole!(reduce);
    }
}

#[inline(always)]
unsafe fn columns<I: Index>(params: Columns) {
    let (split, set) = block_index().split(params.across);
    let (thread, width, splits) = (thread_index(), params.width as u32, params.splits as u32);
    let first = I::from(set).mad(width.into(), 0.into());
    let per_tile = I::truncated(params.per_tile);
    let mut row = I::from(split).mad(per_tile, 0.into());
    let (accumulator, workspace) = (Spliced(params.accumulator_bytes), params.workspace);
    // SAFETY: the host fills each hole with code for valid addresses.
    unsafe {
        hole!(begin_at, thread * params.pack_len as u32);
        pass!(begin, first);
        while row < I::truncated(params.end) {
            pass!(tile, row);
            row += per_tile.mad(splits.into(), 0.into());
        }
        // Two copies rather than a loop, which would keep all of a thread's accumulators live.
        reduce_slots(shared(), params.depth as u32, true);
        if splits > 1 {
            let slots = workspace.slots + u64::from(set * splits * width) * accumulator.size();
            if thread < width {
                accumulator.save(slots + u64::from(split * width + thread) * accumulator.size());
            }
            if !is_last(workspace.tickets + u64::from(set) * 4, splits) {
                return;
            }
            reduce_slots(slots, splits, false);
        }
        if thread < width {
            pass!(finish, first.mad(1.into(), thread.into()));
        }
    }
}

// Merges each column of a matrix of slots into the accumulator, of `size` bytes, of the thread with
// that index. The slots in shared memory hold just that; others, `stride` bytes with it at `offset`.
snippet!([reduce_columns] (slots: u64, depth: u64, width: u32, size: u64, is_shared: bool, offset: u64, stride: u64) {
    let (thread, mut parts) = (thread_index(), BLOCK.checked_div(width).unwrap_or(0));
    let (slots, stride) = if is_shared { (slots, size) } else { (slots + offset, stride) };
    let count = if thread < parts * width { depth as u32 * width } else { 0 };
    let (accumulator, slot) = (&mut Spliced(stride), |at: u32| shared() + u64::from(at) * size);
    barrier();
    merge_slots(accumulator, slots, count, parts * width);
    barrier();
    while parts > 1 {
        let half = parts.div_ceil(2);
        accumulator.save(slot(thread));
        barrier();
        if thread < (parts - half) * width {
            accumulator.merge_slot(slot(thread + half * width));
        }
        barrier();
        parts = half;
    }
});

macro_rules! entries {
    ($($name:ident($type:ty) = $kernel:expr;)*) => {$(
        // SAFETY: the host launches it with the parameters of its grid.
        entry!($name(params: $type) { unsafe { $kernel(params) } });
    )*};
}

entries! {
    flat_32(Flat) = flat::<u32, false>;
    flat_64(Flat) = flat::<u64, false>;
    bins_32(Bins) = bins::<u32>;
    bins_64(Bins) = bins::<u64>;
    transpose_32(Transpose) = transpose::<u32>;
    transpose_64(Transpose) = transpose::<u64>;
    rows_32(Rows) = rows::<u32, false>;
    rows_64(Rows) = rows::<u64, false>;
    resident_32(Rows) = rows::<u32, true>;
    resident_64(Rows) = rows::<u64, true>;
    columns_32(Columns) = columns::<u32>;
    columns_64(Columns) = columns::<u64>;
}

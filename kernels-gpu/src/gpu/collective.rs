//! Reductions across a warp, and across a block, each built on the one before.

use super::compiler::{barrier, block_size, thread_index};
use super::hardware::{AtomicAdd, halves, join, shuffle};
use super::plain::{Plain, Registers};
use core::arch::asm;

pub(super) const WARP: u32 = 32;

/// A thread's part of a reduction.
///
/// # Safety
/// The whole warp calls a `lane` method together. A slot is the generic address of
/// [`size`](Self::size) bytes, aligned to 8.
pub(super) trait Accumulator {
    fn size(&self) -> u64;
    fn reset(&mut self);
    unsafe fn merge_lane(&mut self, lane: u32);
    unsafe fn copy_lane(&mut self, lane: u32);
    unsafe fn save(&self, slot: u64);
    unsafe fn merge_slot(&mut self, slot: u64);
}

/// Gives each thread the reduction of its group: `group` adjacent threads, a power of two or else
/// whole warps that are the whole block.
///
/// # Safety
/// The whole block calls it, with one `group`. `shared` has a slot for each warp.
#[inline(always)]
pub(super) unsafe fn reduce_group(accumulator: &mut impl Accumulator, group: u32, shared: u64) {
    let (lane, warp) = (thread_index() % WARP, thread_index() / WARP);
    let (mut width, mut warps) = (group.min(WARP), group / WARP);
    // SAFETY: every branch around a collective is the same for the whole block, and barriers
    // separate each write of a slot from its reads.
    unsafe {
        loop {
            while width > 1 {
                width /= 2;
                accumulator.merge_lane(lane ^ width);
            }
            if warps <= 1 {
                break;
            }
            width = warps.next_power_of_two();
            barrier();
            if lane == 0 {
                accumulator.save(shared + u64::from(warp) * accumulator.size());
            }
            barrier();
            accumulator.reset();
            if lane < warps {
                accumulator.merge_slot(
                    shared + u64::from((warp & !(width - 1)) + lane) * accumulator.size(),
                );
            }
            warps = 0;
        }
        // Lanes merge in different orders, and must all go on with the same bits.
        accumulator.copy_lane(lane & !(group.min(WARP) - 1));
    }
}

/// Takes each register from a lane of the warp.
pub(super) struct FromLane(u32);

impl FromLane {
    /// # Safety
    /// The whole warp calls it.
    #[inline(always)]
    pub unsafe fn get<T: Plain>(value: T, lane: u32) -> T {
        value.map(&mut Self(lane))
    }
}

impl Registers for FromLane {
    #[inline(always)]
    fn b32(&mut self, value: u32) -> u32 {
        // SAFETY: only `get` makes one of these.
        unsafe { shuffle(value, self.0) }
    }

    #[inline(always)]
    fn b64(&mut self, value: u64) -> u64 {
        let [low, high] = halves(value);
        // SAFETY: it only moves registers.
        unsafe { join(self.b32(low), self.b32(high)) }
    }
}

struct PlainAccumulator<T, F> {
    value: T,
    identity: T,
    merge: F,
}

impl<T: Plain, F: Fn(T, T) -> T> Accumulator for PlainAccumulator<T, F> {
    #[inline(always)]
    fn size(&self) -> u64 {
        size_of::<T>() as u64
    }

    #[inline(always)]
    fn reset(&mut self) {
        self.value = self.identity;
    }

    #[inline(always)]
    unsafe fn merge_lane(&mut self, lane: u32) {
        // SAFETY: the caller guarantees that the whole warp makes this call.
        self.value = (self.merge)(self.value, unsafe { FromLane::get(self.value, lane) });
    }

    #[inline(always)]
    unsafe fn copy_lane(&mut self, lane: u32) {
        // SAFETY: the caller guarantees that the whole warp makes this call.
        self.value = unsafe { FromLane::get(self.value, lane) };
    }

    #[inline(always)]
    unsafe fn save(&self, slot: u64) {
        // SAFETY: the caller guarantees that the slot is aligned and holds a `T`.
        unsafe { (slot as *mut T).write(self.value) };
    }

    #[inline(always)]
    unsafe fn merge_slot(&mut self, slot: u64) {
        // SAFETY: the caller guarantees that the slot is aligned and holds a `T`.
        self.value = (self.merge)(self.value, unsafe { (slot as *const T).read() });
    }
}

/// Merges a value of up to 32 bytes from every thread of the block, in a fixed order, and gives
/// each thread the result.
///
/// # Safety
/// Every thread of the block makes this same call. The block is whole warps, along x alone.
#[inline(always)]
pub unsafe fn block_reduce<T: Plain>(value: T, identity: T, merge: impl Fn(T, T) -> T) -> T {
    const { assert!(size_of::<T>() <= 32) };
    let mut accumulator = PlainAccumulator {
        value,
        identity,
        merge,
    };
    let shared;
    // SAFETY: the caller guarantees that the whole block is here, and each of its warps has a slot.
    unsafe {
        asm!("{{ .shared .align 8 .b8 slots[1024]; cvta.shared.u64 {}, slots; }}", out(reg64) shared, options(nostack));
        reduce_group(&mut accumulator, block_size(), shared);
    }
    accumulator.value
}

/// Adds every thread's value to `target`, with a single `atomicAdd` for the block.
///
/// # Safety
/// As for [`block_reduce`] and [`AtomicAdd::add_to`].
#[inline(always)]
pub unsafe fn block_sum_into<T: AtomicAdd>(target: *mut T, value: T) {
    // SAFETY: the caller guarantees that the whole block is here, and that `target` is valid.
    unsafe {
        let total = block_reduce(value, T::default(), T::plus);
        if thread_index() == 0 {
            total.add_to(target);
        }
    }
}

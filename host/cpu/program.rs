//! The loops that compute one tile.

use super::jit::Code;
use super::streaming::Streaming;
use super::summing::Summing;
use crate::plan::DimSet;
use evenkeel_kernels::claim::{VACANT, claim};
use evenkeel_simd::copy::Copier;
use evenkeel_simd::{Bases, fold, indexed, map, memory};
use std::mem::MaybeUninit;
use std::slice;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

/// The most slots that a small step can refer to.
pub(crate) const SMALL_SLOTS: usize = 32;

/// The first [`Frame::bases`]. The step's accesses follow, or for a small step, the plan's slots.
pub(super) mod base {
    pub const SCRATCH: usize = 0;
    pub const SCALARS: usize = 1;
    pub const CONSTANTS: usize = 2;
    /// The states that the task accumulates.
    pub const STATES: usize = 3;
    /// Address 0, in a small step, which has no states.
    pub const ZERO: usize = STATES;
    pub const ACCESSES: usize = 4;
    pub const COUNT: usize = ACCESSES + super::SMALL_SLOTS;
    const _: () = assert!(COUNT >= ACCESSES + crate::plan::limits::ACCESSES + 8);
}

/// In [`Frame::moved`], that this is the first tile of its shape. Every loop then runs.
pub(super) const FIRST: DimSet = 1 << 15;

/// Where one tile is.
pub(crate) struct Frame {
    /// Those that the step's loops use are set.
    pub bases: [MaybeUninit<usize>; base::COUNT],
    /// The dimensions along which it is not where the last tile was.
    pub moved: DimSet,
    /// The position of its first result among the task's.
    pub result: usize,
    /// The position of its first item along the reduced dimensions.
    pub item: i64,
}

/// One loop. Its first place is the one written.
pub(super) struct Loop {
    pub kind: Kind,
    /// Its places, and as `rows` the elements, rows or runs that it covers.
    pub operands: map::Operands,
    /// It runs again only when the tile moves along one of these.
    pub varies: DimSet,
}

#[repr(u8)]
pub(super) enum Kind {
    /// `(results, operands..)`.
    Map(map::Loop),
    /// `(results, inputs..)`, and then any room to spill.
    Fused(Code),
    /// The same, with results that bypass the cache.
    Streaming(Box<Streaming>),
    /// The same, with a sum of the results, whose states are the last place.
    Summing(Box<Summing>),
    /// `(to, from)`.
    Copy(Copier),
    /// `(to, from)`: rows of this many bytes, which are this many bytes apart in `to`.
    Stream(usize, isize),
    /// `(results, access)`: the access's position plus each of these.
    Iota(Box<[isize]>),
    /// `(flag, indices)`: sets the flag if one is negative.
    Flag,
    /// `(results, keys, table, slots)`.
    Claim,
    /// `(values, indices, array)`, written in the direction that the loop says. `checks` more places
    /// follow: the number of valid indices, and the flag that any other sets.
    Indexed {
        run: indexed::Loop,
        jump: isize,
        run_len: usize,
        starts: Box<[isize]>,
        checks: usize,
    },
    /// `(states, items)`.
    Fold(Folding),
    /// `(results, states)`.
    Finish(unsafe fn(*const u8, *mut u8, usize)),
}

/// A reducer's loop, and the parts of its [`fold::Matrix`] that are the same for each tile.
#[derive(Clone, Copy)]
pub(super) struct Folding {
    pub run: unsafe fn(&fold::Matrix),
    pub width: usize,
    pub pitch: isize,
    /// The states are the task's, of `state_size` bytes each, unless `fresh`.
    pub state_size: usize,
    pub fresh: bool,
    pub ahead: usize,
}

impl Folding {
    /// The tile's own states, among those at its place.
    #[inline(always)]
    pub fn states(&self, place: *mut u8, frame: &Frame) -> *mut u8 {
        place.wrapping_add(if self.fresh {
            0
        } else {
            frame.result * self.state_size
        })
    }

    /// # Safety
    /// The contract of [`fold::Loops`], for the tile's states and so many rows of items.
    #[inline(always)]
    pub unsafe fn run(&self, states: *mut u8, items: *const u8, rows: usize, frame: &Frame) {
        let Self {
            width,
            pitch,
            fresh,
            ahead,
            ..
        } = *self;
        let (start, states) = (frame.item, self.states(states, frame));
        // SAFETY: the caller's promise.
        unsafe {
            (self.run)(&fold::Matrix {
                items,
                rows,
                width,
                pitch,
                start,
                states,
                fresh,
                ahead,
            })
        }
    }
}

pub(super) struct Program {
    pub loops: Vec<Loop>,
    /// The bytes of scratch it uses.
    pub scratch: usize,
}

impl Frame {
    /// That of a first tile, with no bases yet. Made by value, it would have them all cleared.
    #[inline(always)]
    pub fn first(place: &mut MaybeUninit<Self>) -> &mut Self {
        let frame = place.as_mut_ptr();
        // SAFETY: these are all the fields but the bases, which may be uninitialised.
        unsafe {
            ((*frame).moved, (*frame).result, (*frame).item) = (FIRST, 0, 0);
            &mut *frame
        }
    }

    #[inline(always)]
    pub fn bases(&self) -> Bases {
        self.bases.as_ptr().cast()
    }

    /// Where a small step has its slots.
    #[inline(always)]
    pub fn slots(&mut self) -> &mut [MaybeUninit<usize>; SMALL_SLOTS] {
        self.bases
            .last_chunk_mut()
            .expect("they are the last bases")
    }

    #[inline(always)]
    pub fn set(&mut self, base: usize, address: usize) {
        self.bases[base].write(address);
    }
}

impl Program {
    /// # Safety
    /// The frame is of a tile of the shape compiled for, whose memory is as `Backend::launch`
    /// requires. Unless `moved` has [`FIRST`], this program ran last on the same scratch.
    #[inline(always)]
    pub unsafe fn run(&self, frame: &Frame) {
        // SAFETY: the caller's promise.
        unsafe { self.run_some(frame, |each| each.varies & frame.moved != 0) }
    }

    /// [`run`](Self::run), for the loops that are `due`.
    ///
    /// # Safety
    /// As for that, and the others have run on the same operands.
    #[inline(always)]
    pub unsafe fn run_some(&self, frame: &Frame, due: impl Fn(&Loop) -> bool) {
        for each in &self.loops {
            // SAFETY: the caller's promise. `compile` gave each loop places that hold its operands,
            // written by earlier loops, and a place to write that is none of them.
            unsafe {
                match each.kind {
                    _ if !due(each) => {}
                    Kind::Map(run) => run(&each.operands, frame.bases()),
                    Kind::Fused(ref code) => code.run(&each.operands, frame.bases()),
                    Kind::Fold(ref fold) => fold.run(
                        each.at(0, frame),
                        each.at(1, frame),
                        each.operands.rows,
                        frame,
                    ),
                    Kind::Finish(finish) => {
                        finish(each.at(1, frame), each.at(0, frame), each.operands.rows)
                    }
                    _ => each.run_other(frame),
                }
            }
        }
    }
}

impl Loop {
    /// # Safety
    /// The frame is one of this loop's step.
    #[inline(always)]
    unsafe fn at(&self, index: usize, frame: &Frame) -> *mut u8 {
        // SAFETY: a place's base is one that every such frame sets.
        unsafe { self.operands.places[index].address(frame.bases()) }
    }

    /// The rarer kinds, kept out of line so that the others start quickly.
    ///
    /// # Safety
    /// As for [`Program::run`], after the loops before this one.
    #[inline(never)]
    unsafe fn run_other(&self, frame: &Frame) {
        let len = self.operands.rows;
        // SAFETY: as in `Program::run`. An index has been through `bound`, or comes with its size.
        unsafe {
            let at = |index: usize| self.at(index, frame);
            match &self.kind {
                Kind::Map(_) | Kind::Fused(_) | Kind::Fold(_) | Kind::Finish(_) => {}
                Kind::Summing(summing) => summing.run(&self.operands, frame),
                Kind::Streaming(streaming) => streaming.run(&self.operands, frame.bases()),
                Kind::Copy(copier) => copier.run(at(1), at(0)),
                &Kind::Stream(bytes, pitch) => {
                    for row in 0..len {
                        memory::stream(
                            at(1).add(row * bytes),
                            at(0).offset(row as isize * pitch),
                            bytes,
                        );
                    }
                }
                Kind::Iota(offsets) => {
                    let (first, results) = (
                        at(1).addr() as i64,
                        slice::from_raw_parts_mut(at(0).cast::<MaybeUninit<i64>>(), len),
                    );
                    results
                        .iter_mut()
                        .zip(offsets)
                        .for_each(|(result, &offset)| _ = result.write(first + offset as i64));
                }
                Kind::Flag => {
                    let indices = slice::from_raw_parts(at(1).cast::<i64>(), len);
                    flag_if(at(0), indices.iter().any(|&index| index < 0));
                }
                Kind::Claim => {
                    let table = slice::from_raw_parts(
                        at(2).cast::<AtomicI64>(),
                        *at(3).cast::<i64>() as usize,
                    );
                    for (index, &key) in slice::from_raw_parts(at(1).cast::<i64>(), len)
                        .iter()
                        .enumerate()
                    {
                        let exchange = |slot: i64| {
                            let (Ok(held) | Err(held)) = table[slot as usize]
                                .compare_exchange(VACANT, key, Relaxed, Relaxed);
                            held
                        };
                        at(0).cast::<i64>().add(index).write(claim(
                            key,
                            table.len() as i64,
                            exchange,
                        ));
                    }
                }
                &Kind::Indexed {
                    run,
                    jump,
                    run_len,
                    ref starts,
                    checks,
                } => {
                    let size = if checks > 0 { *at(3).cast() } else { i64::MAX };
                    let starts = if starts.is_empty() {
                        std::ptr::null()
                    } else {
                        starts.as_ptr()
                    };
                    let (values, indices, array) = (at(0), at(1).cast(), at(2));
                    let missed = run(&indexed::Runs {
                        array,
                        jump,
                        size,
                        indices,
                        starts,
                        count: len,
                        len: run_len,
                        values,
                    });
                    flag_if(at(4), missed && checks > 1);
                }
            }
        }
    }
}

/// # Safety
/// If `bad`, `flag` is the address of a word that only atomics touch meanwhile.
unsafe fn flag_if(flag: *mut u8, bad: bool) {
    if bad {
        // SAFETY: the caller's promise.
        unsafe { AtomicI64::from_ptr(flag.cast()) }.store(1, Relaxed);
    }
}

//! The loops that compute one tile.

use super::jit::Code;
use super::reduction::{Reduction, Segmented, Summing};
use super::streaming::Streaming;
use crate::plan::DimSet;
use evenkeel_kernels::hash_table::{self, VACANT};
use evenkeel_simd::copy::Copier;
use evenkeel_simd::{Bases, indexed, map, memory};
use std::mem::MaybeUninit;
use std::slice;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

/// The first [`Cursor::bases`]. The step's accesses follow.
pub(super) mod base {
    pub const SCRATCH: usize = 0;
    pub const SCALARS: usize = 1;
    pub const CONSTANTS: usize = 2;
    /// Those that the task keeps from tile to tile.
    pub const ACCUMULATORS: usize = 3;
    pub const ACCESSES: usize = 4;
    /// The instruction that reaches the planner's limit can still add a few accesses.
    pub const COUNT: usize = ACCESSES + crate::plan::limits::ACCESSES + 8;
}

/// In [`Cursor::moved`], that this is the first tile of its shape. Every loop then runs.
pub(super) const FIRST: DimSet = 1 << 15;

/// Where one tile is.
pub(super) struct Cursor {
    /// Those that the step's loops use are set.
    pub bases: [MaybeUninit<usize>; base::COUNT],
    /// The dimensions along which it is not where the last tile was.
    pub moved: DimSet,
    /// The position of its first result among the task's.
    pub result: usize,
    /// The position of its first item along the reduced dimensions, and that of the task's.
    pub item: usize,
    pub first_item: usize,
}

/// One loop. Its first place is the one written.
pub(super) struct Loop {
    pub body: Body,
    /// Its places, and as `rows` the elements, rows or runs that it covers.
    pub operands: map::Operands,
    /// It runs again only when the tile moves along one of these.
    pub varies: DimSet,
}

#[repr(u8)]
pub(super) enum Body {
    /// `(results, operands..)`.
    Map(map::Loop),
    /// `(results, inputs..)`, and then any room to spill.
    Fused(Code),
    /// The same, with non-temporal stores.
    Streaming(Box<Streaming>),
    /// The same, with a sum of the results, whose accumulators are the last place.
    Summing(Box<Summing>),
    /// `(to, from)`.
    Copy(Copier),
    /// `(to, from)`: non-temporal stores of rows of this many bytes, this many bytes apart in `to`.
    Stream(usize, isize),
    /// `(results, access)`: the access's position plus each of these.
    Iota(Box<[isize]>),
    /// `(flag, indices)`: sets the flag if one is negative.
    Flag,
    /// `(results, keys, table, slots)`: inserts each key in a hash table.
    Insert,
    /// `(values, indices, array)`, written in the direction that the loop says. `checks` more places
    /// follow: the number of valid indices, and the flag that any other sets.
    Indexed {
        run: indexed::Loop,
        stride: isize,
        run_len: usize,
        starts: Box<[isize]>,
        checks: usize,
    },
    /// `(accumulators, items)`.
    Reduce(Reduction),
    /// `(accumulators, items, partials)`.
    Segmented(Box<Segmented>),
    /// `(results, accumulators)`.
    Finish(unsafe fn(*const u8, *mut u8, usize)),
}

pub(super) struct TileProgram {
    pub loops: Vec<Loop>,
    /// The bytes of scratch it uses.
    pub scratch: usize,
}

impl Cursor {
    /// That of a first tile, with no bases yet. Made by value, it would have them all cleared.
    #[inline(always)]
    pub fn first(place: &mut MaybeUninit<Self>) -> &mut Self {
        let cursor = place.as_mut_ptr();
        // SAFETY: these are all the fields but the bases, which may be uninitialised.
        unsafe {
            ((*cursor).moved, (*cursor).result) = (FIRST, 0);
            ((*cursor).item, (*cursor).first_item) = (0, 0);
            &mut *cursor
        }
    }

    #[inline(always)]
    pub fn bases(&self) -> Bases {
        self.bases.as_ptr().cast()
    }

    #[inline(always)]
    pub fn set(&mut self, base: usize, address: usize) {
        self.bases[base].write(address);
    }
}

impl TileProgram {
    /// # Safety
    /// The cursor is of a tile of the shape compiled for, whose memory is as `Backend::launch`
    /// requires. Unless `moved` has [`FIRST`], this program ran last on the same scratch.
    #[inline(always)]
    pub unsafe fn run(&self, cursor: &Cursor) {
        // SAFETY: a loop is skipped only if its operands are where they were when it last ran.
        unsafe { self.run_some(cursor, |each| each.varies & cursor.moved != 0) }
    }

    /// [`run`](Self::run), for the loops that are `due`.
    ///
    /// # Safety
    /// As for that, and the others have run on the same operands.
    #[inline(always)]
    pub unsafe fn run_some(&self, cursor: &Cursor, due: impl Fn(&Loop) -> bool) {
        for each in &self.loops {
            // SAFETY: the caller guarantees the cursor. The compiler gave each loop places that hold its
            // operands, written by earlier loops, and a place to write that is none of them.
            unsafe {
                match each.body {
                    _ if !due(each) => {}
                    Body::Map(run) => run(&each.operands, cursor.bases()),
                    Body::Fused(ref code) => code.run(&each.operands, cursor.bases()),
                    Body::Reduce(ref reduction) => {
                        reduction.run(each.at(0, cursor), each.at(1, cursor), cursor)
                    }
                    Body::Finish(finish) => {
                        finish(each.at(1, cursor), each.at(0, cursor), each.operands.rows)
                    }
                    _ => each.run_other(cursor),
                }
            }
        }
    }
}

impl Loop {
    /// # Safety
    /// The cursor is one of this loop's step.
    #[inline(always)]
    unsafe fn at(&self, index: usize, cursor: &Cursor) -> *mut u8 {
        // SAFETY: a place's base is one that every such cursor sets.
        unsafe { self.operands.places[index].address(cursor.bases()) }
    }

    /// The rarer bodies, kept out of line so that the others start quickly.
    ///
    /// # Safety
    /// As for [`TileProgram::run`], after the loops before this one.
    #[inline(never)]
    unsafe fn run_other(&self, cursor: &Cursor) {
        let len = self.operands.rows;
        // SAFETY: as in `TileProgram::run`. An index has been through `bound`, or comes with its size.
        unsafe {
            let at = |index: usize| self.at(index, cursor);
            match &self.body {
                Body::Map(_) | Body::Fused(_) | Body::Reduce(_) | Body::Finish(_) => {}
                Body::Segmented(segmented) => segmented.run(at(0), at(1), at(2), cursor),
                Body::Summing(summing) => summing.run(&self.operands, cursor),
                Body::Streaming(streaming) => streaming.run(&self.operands, cursor.bases()),
                Body::Copy(copier) => copier.run(at(1), at(0)),
                &Body::Stream(bytes, pitch) => {
                    for row in 0..len {
                        memory::stream(
                            at(1).add(row * bytes),
                            at(0).offset(row as isize * pitch),
                            bytes,
                        );
                    }
                }
                Body::Iota(offsets) => {
                    let (first, results) = (
                        at(1).addr() as i64,
                        slice::from_raw_parts_mut(at(0).cast::<MaybeUninit<i64>>(), len),
                    );
                    results
                        .iter_mut()
                        .zip(offsets)
                        .for_each(|(result, &offset)| _ = result.write(first + offset as i64));
                }
                Body::Flag => {
                    let indices = slice::from_raw_parts(at(1).cast::<i64>(), len);
                    flag_if(at(0), indices.iter().any(|&index| index < 0));
                }
                Body::Insert => {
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
                        at(0).cast::<i64>().add(index).write(hash_table::insert(
                            key,
                            table.len() as i64,
                            exchange,
                        ));
                    }
                }
                &Body::Indexed {
                    run,
                    stride,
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
                        stride,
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
        // SAFETY: the caller guarantees that the word is live, and that all its users are atomic.
        unsafe { AtomicI64::from_ptr(flag.cast()) }.store(1, Relaxed);
    }
}

//! The loops that compute one tile.

use crate::plan::DimSet;
use evenkeel_kernels::claim::{VACANT, claim};
use evenkeel_kernels::simd::copy::Copier;
use evenkeel_kernels::simd::{fold, indexed, map, memory};
use std::mem::MaybeUninit;
use std::slice;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

/// The first [`Frame::bases`]. The step's accesses follow.
pub(super) mod base {
    pub const SCRATCH: usize = 0;
    pub const SCALARS: usize = 1;
    pub const CONSTANTS: usize = 2;
    /// The states that the task accumulates.
    pub const STATES: usize = 3;
    pub const ACCESSES: usize = 4;
    pub const COUNT: usize = ACCESSES + crate::plan::limits::ACCESSES + 8;
}

/// In [`Frame::moved`], that this is the first tile of its shape. Every loop then runs.
pub(super) const FIRST: DimSet = 1 << 15;

/// Where one tile is.
pub(super) struct Frame {
    pub bases: [usize; base::COUNT],
    /// The dimensions along which it is not where the last tile was.
    pub moved: DimSet,
    /// The position of its first result among the task's.
    pub result: usize,
    /// The position of its first item along the reduced dimensions.
    pub item: i64,
}

/// Bytes past one of [`Frame::bases`].
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Place {
    pub base: usize,
    pub offset: usize,
}

/// One loop. Its first place is the one written.
pub(super) struct Loop {
    pub kind: Kind,
    pub places: [Place; 5],
    /// The elements, rows or runs that it covers.
    pub len: usize,
    /// It runs again only when the tile moves along one of these.
    pub varies: DimSet,
}

pub(super) enum Kind {
    /// `(results, operands..)`.
    Map(map::Loop),
    /// The same for each of `len` rows, with each place's bytes from one row to the next.
    MapRows {
        run: map::Loop,
        width: usize,
        pitches: Box<[isize]>,
    },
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
    /// `(states)`.
    Reset(fold::Loops),
    /// `(states, items)`, with `len` rows.
    Fold {
        run: unsafe fn(&fold::Matrix),
        width: usize,
        pitch: isize,
        state_size: usize,
    },
    /// `(results, states)`.
    Finish(fold::Loops),
}

pub(super) struct Program {
    pub loops: Vec<Loop>,
    /// The bytes of scratch it uses.
    pub scratch: usize,
}

impl Program {
    /// # Safety
    /// The frame is of a tile of the shape compiled for, whose memory is as `Backend::launch`
    /// requires. Unless `moved` has [`FIRST`], this program ran last on the same scratch.
    #[inline]
    pub unsafe fn run(&self, frame: &Frame) {
        for each in self
            .loops
            .iter()
            .filter(|each| each.varies & frame.moved != 0)
        {
            let at = |index: usize| {
                let Place { base, offset } = each.places[index];
                frame.bases[base].wrapping_add(offset) as *mut u8
            };
            let len = each.len;
            // SAFETY: `compile` gave each loop places that hold its operands, written by earlier
            // loops, and a place to write that is none of them. An index has been through `bound`, or comes with its size.
            unsafe {
                match &each.kind {
                    Kind::Map(run) => {
                        run(&map::Operands {
                            output: at(0),
                            inputs: [at(1), at(2), at(3), at(4)],
                            len,
                        });
                    }
                    Kind::MapRows {
                        run,
                        width,
                        pitches,
                    } => {
                        for row in 0..len as isize {
                            let at = |index: usize| at(index).wrapping_offset(row * pitches[index]);
                            run(&map::Operands {
                                output: at(0),
                                inputs: [at(1), at(2), at(3), at(4)],
                                len: *width,
                            });
                        }
                    }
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
                    Kind::Reset(loops) => (loops.reset)(at(0), len),
                    &Kind::Fold {
                        run,
                        width,
                        pitch,
                        state_size,
                    } => {
                        let states = at(0).add(frame.result * state_size);
                        run(&fold::Matrix {
                            items: at(1),
                            rows: len,
                            width,
                            pitch,
                            start: frame.item,
                            states,
                        });
                    }
                    Kind::Finish(loops) => (loops.finish)(at(1), at(0), len),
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

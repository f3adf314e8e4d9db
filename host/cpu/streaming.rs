//! Runs a generated loop with non-temporal stores, though its rows start anywhere in a cache line.

use super::group::{Group, Variant};
use super::jit::{Code, Output, Role, Row};
use evenkeel_simd::map::{Operands, PLACES};
use evenkeel_simd::memory::{LINE, prefetch, stream};
use evenkeel_simd::{Bases, Place};
use std::array;
use std::mem::MaybeUninit;

/// The elements in a chunk of a row. Of any type, they are whole lines and whole blocks.
const CHUNK: usize = 64;

pub(super) struct Streaming {
    /// For two or more chunks that start a line, and for one chunk that is written as usual.
    middle: Code,
    edge: Code,
    /// The bytes that each place has for each element of a row.
    steps: [usize; PLACES],
    /// A chunk must start at a multiple of this, for the inputs that repeat.
    period: usize,
}

impl Streaming {
    /// `None` if rows of that width are too short to gain, or it would need more room to spill.
    pub fn new(group: &Group, variant: &Variant, width: usize, spill_bytes: usize) -> Option<Self> {
        let (mut steps, mut period) = ([0; PLACES], 1);
        steps[0] = group.result_size();
        for (at, (&(_, dtype), &role)) in group.inputs.iter().zip(&variant.roles).enumerate() {
            match role {
                Role::Dense { .. } => steps[1 + at] = dtype.size(),
                Role::Repeated { period: own, .. } => period = period.max(own),
                Role::Transposed => return None,
            }
        }
        if width * steps[0] < 32 * LINE {
            return None;
        }
        let compile = |width: usize, output: Output| {
            let code = group.code(&Variant {
                row: Row::new(width, variant.row.lanes),
                output,
                ..variant.clone()
            })?;
            (code.spill_bytes() <= spill_bytes).then(|| code.clone())
        };
        let (middle, edge) = (
            compile(2 * CHUNK, Output::NonTemporal)?,
            compile(CHUNK, Output::Stored)?,
        );
        Some(Self {
            middle,
            edge,
            steps,
            period,
        })
    }

    /// # Safety
    /// As for [`Code::run`] with the variant and the width given to `new`, and for [`stream`].
    /// Each row of the results follows the one before with no gap.
    pub unsafe fn run(&self, operands: &Operands, bases: Bases) {
        let (width, size) = (operands.width, self.steps[0]);
        // SAFETY: the caller guarantees that `bases` has the base of each place.
        let mut row: [usize; PLACES] =
            array::from_fn(|at| unsafe { operands.places[at].address(bases) } as usize);
        let mut one = Operands {
            places: array::from_fn(|base| Place { base, offset: 0 }),
            rows: 1,
            ..*operands
        };
        // The last chunk of a row and then the first of the next, whose ends make whole lines
        // together. So many elements of the former are yet to be written.
        let (mut seam, mut waiting) = (MaybeUninit::<[u64; 2 * CHUNK]>::uninit(), 0);
        let join = seam.as_mut_ptr().cast::<u8>().wrapping_add(CHUNK * size);
        // The last line is shared with the next tile, so it has to be read.
        let end = row[0] + operands.rows * width * size;
        if !end.is_multiple_of(LINE) {
            prefetch(end as *const u8);
        }
        // SAFETY: the caller guarantees the rows. Each range is within its row, starts at a multiple
        // of the period, and has a width that its code is for; and a middle starts a line.
        unsafe {
            // Writes the elements from some before the join to some after, which goes to an address.
            let write = |before: usize, after: usize, to: usize| {
                let (from, to) = (join.sub(before * size), (to - before * size) as *mut u8);
                if before + after > 0 {
                    stream(from, to, (before + after) * size);
                }
            };
            for _ in 0..operands.rows {
                let mut run = |code: &Code, start: usize, len: usize, to: *mut u8| {
                    let mut chunk: [usize; PLACES] =
                        array::from_fn(|at| row[at] + start * self.steps[at]);
                    (chunk[0], one.width) = (to as usize, len);
                    code.run(&one, chunk.as_ptr());
                };
                let head = row[0].wrapping_neg() % LINE / size;
                let done = if head.is_multiple_of(self.period) {
                    let middle = (width - head) / CHUNK * CHUNK;
                    if head > 0 {
                        run(&self.edge, 0, CHUNK, join);
                    }
                    run(
                        &self.middle,
                        head,
                        middle,
                        (row[0] + head * size) as *mut u8,
                    );
                    write(waiting, head, row[0]);
                    head + middle
                } else {
                    for start in (0..width / CHUNK).map(|chunk| chunk * CHUNK) {
                        run(&self.edge, start, CHUNK, join);
                        write(std::mem::take(&mut waiting), CHUNK, row[0] + start * size);
                    }
                    width / CHUNK * CHUNK
                };
                waiting = width - done;
                if waiting > 0 {
                    run(&self.edge, width - CHUNK, CHUNK, join.sub(CHUNK * size));
                }
                row = array::from_fn(|at| row[at].wrapping_add_signed(operands.pitches[at]));
            }
            write(waiting, 0, end);
        }
    }
}

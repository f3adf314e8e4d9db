//! A step at one size, ready to launch.

use super::compile::Compiler;
use super::prepared::Prepared;
use super::program::{Cursor, TileProgram, base};
use super::schedule::Schedule;
use super::tiling::Tiling;
use crate::Result;
use crate::plan::{Access, Param, Step};
use evenkeel_simd::memory::LINE;
use smallvec::SmallVec;
use std::mem::MaybeUninit;

/// The most scratch that a step takes from the stack.
const STACK_SCRATCH: usize = 16 << 10;
/// The most that keeps the stack frame within a page. A larger frame takes time to probe.
const INLINE_SCRATCH: usize = 2 << 10;

/// A cache line of scratch memory.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Line(
    #[allow(dead_code, reason = "only its bytes are used")] MaybeUninit<[u8; LINE]>,
);

/// Where an access starts: some bytes into a slot, or at a position that is in none.
#[derive(Clone, Copy)]
pub(super) struct Origin(usize, isize);

impl Origin {
    pub fn of(access: &Access) -> Self {
        let offset = access.offset.wrapping_mul(unit(access));
        Self(access.slot.unwrap_or(usize::MAX), offset)
    }

    #[inline(always)]
    pub fn among(self, slots: &[usize]) -> usize {
        debug_assert!(self.0 < slots.len() || self.0 == usize::MAX);
        (slots.get(self.0).unwrap_or(&0)).wrapping_add_signed(self.1)
    }
}

/// What an access's base moves by, per element.
pub(super) fn unit(access: &Access) -> isize {
    access.slot.map_or(1, |_| access.dtype.size() as isize)
}

pub(crate) struct Kernel {
    origins: SmallVec<Origin, 4>,
    /// A word for each of the step's parameters.
    constants: SmallVec<u64, 4>,
    work: Work,
}

enum Work {
    /// The step is one tile, whose scratch fits on the stack.
    Tile(TileProgram),
    Tasks(Box<Schedule>),
}

impl Kernel {
    pub fn new(prepared: &Prepared, step: Step) -> Self {
        let bits = |param: &Param| match *param {
            Param::Scalar(_) => 0,
            Param::Constant(bits) | Param::Size(bits) => bits,
        };
        let origins = step.accesses.iter().map(Origin::of).collect();
        let constants = step.params.iter().map(bits).collect();
        let tiling = Tiling::new(prepared, &step);
        let is_one_tile = tiling.tile.starts_with(&step.dims) && !tiling.streams;
        let program =
            is_one_tile.then(|| Compiler::new(prepared, &step, &tiling, &[], &tiling.tile).body());
        let work = match program {
            Some(program) if program.scratch <= STACK_SCRATCH => Work::Tile(program),
            _ => Work::Tasks(Box::new(Schedule::new(prepared, step, &tiling, program))),
        };
        Self {
            origins,
            constants,
            work,
        }
    }

    /// The cursor of the step's first point, which still lacks its scratch and accumulators.
    #[inline(always)]
    pub(super) fn cursor<'a>(
        &self,
        place: &'a mut MaybeUninit<Cursor>,
        slots: &[usize],
        scalars: &[u64],
    ) -> &'a mut Cursor {
        let cursor = Cursor::first(place);
        cursor.set(base::SCALARS, scalars.as_ptr() as usize);
        cursor.set(base::CONSTANTS, self.constants.as_ptr() as usize);
        for (base, origin) in cursor.bases[base::ACCESSES..].iter_mut().zip(&self.origins) {
            base.write(origin.among(slots));
        }
        cursor
    }

    /// # Safety
    /// As for `Backend::launch`.
    #[inline(always)]
    pub unsafe fn launch(&self, slots: &[usize], scalars: &[u64]) -> Result<()> {
        let program = match &self.work {
            Work::Tile(program) => program,
            // SAFETY: the caller guarantees that the slots are valid, and the schedule is this kernel's.
            Work::Tasks(schedule) => return unsafe { schedule.launch(self, slots, scalars) },
        };
        let mut cursor = MaybeUninit::uninit();
        let cursor = self.cursor(&mut cursor, slots, scalars);
        // SAFETY: the caller guarantees that the slots are valid. The one tile is the whole step, and
        // its scratch is at most `STACK_SCRATCH`.
        unsafe {
            match program.scratch {
                ..=INLINE_SCRATCH => on_stack::<{ INLINE_SCRATCH / LINE }>(program, cursor),
                _ => on_more_stack(program, cursor),
            }
        }
        Ok(())
    }
}

/// # Safety
/// As for [`TileProgram::run`], but the cursor lacks its scratch, which is at most `LINES` lines.
#[inline(always)]
unsafe fn on_stack<const LINES: usize>(program: &TileProgram, cursor: &mut Cursor) {
    let mut scratch = MaybeUninit::<[Line; LINES]>::uninit();
    cursor.set(base::SCRATCH, scratch.as_mut_ptr() as usize);
    // SAFETY: the cursor now has enough scratch, and the caller guarantees the rest of it.
    unsafe { program.run_some(cursor, |_| true) };
}

/// # Safety
/// As for [`on_stack`], with at most [`STACK_SCRATCH`] bytes of scratch.
#[inline(never)]
unsafe fn on_more_stack(program: &TileProgram, cursor: &mut Cursor) {
    // SAFETY: the caller guarantees that the scratch fits.
    unsafe { on_stack::<{ STACK_SCRATCH / LINE }>(program, cursor) }
}

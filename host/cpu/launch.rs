//! Runs a [`Schedule`]: threads take tasks, and a task loops over its tiles.

use super::extents::{copier, inner_first};
use super::kernel::{Kernel, Line, Origin};
use super::program::{Cursor, FIRST, base};
use super::schedule::{Cut, Point, Schedule, Staged};
use super::{Cpu, RUNTIME, threads};
use crate::Result;
use crate::plan::DimSet;
use evenkeel_ir::ReducerKind;
use evenkeel_simd::memory::{LINE, end_streaming};
use evenkeel_simd::reduce;
use std::cell::Cell;
use std::mem::MaybeUninit;

thread_local! {
    static SCRATCH: Cell<Vec<Line>> = const { Cell::new(Vec::new()) };
}

impl Schedule {
    /// # Safety
    /// As for `Backend::launch`, with the kernel that owns this schedule.
    #[inline(never)]
    pub unsafe fn launch(&self, kernel: &Kernel, slots: &[usize], scalars: &[u64]) -> Result<()> {
        let mut call = Invocation {
            schedule: self,
            kernel,
            slots,
            scalars,
            shared: 0,
        };
        let bytes = match self.private {
            Some(_) => (threads::count() - 1) * self.private_bytes(),
            None if self.parts > 1 => self.tasks * self.accumulator_bytes,
            None => 0,
        };
        // SAFETY: the caller guarantees that the slots are valid. The shared scratch has the size
        // that `run` needs, and goes back to the pool once every task is done.
        unsafe {
            if bytes > 0 {
                call.shared = RUNTIME.pool.take(&Cpu, bytes as u128)?;
            }
            call.run();
            if bytes > 0 {
                RUNTIME.pool.give(&Cpu, call.shared, bytes);
            }
        }
        Ok(())
    }

    /// The bytes of a worker's copy of a scatter's target.
    fn private_bytes(&self) -> usize {
        (self.step.scatter_len * size_of::<u64>()).next_multiple_of(LINE)
    }

    fn span(&self, task: usize) -> Span {
        let mut span = Span::default();
        for (index, cut) in self.cuts.iter().enumerate() {
            span.start[index] = task / cut.period % cut.size.div_ceil(cut.task) * cut.task;
            span.end[index] = cut.size.min(span.start[index] + cut.task);
        }
        if !self.accumulators.is_empty() {
            span.results = 1;
            for dim in inner_first(self.step.kept()) {
                let Some(cut) = self.cuts.iter().position(|cut| cut.dim == dim) else {
                    span.results *= self.step.dims[dim];
                    continue;
                };
                span.result_strides[cut] = span.results;
                span.results *= span.end[cut] - span.start[cut];
            }
        }
        span
    }
}

/// The part of a step that a task covers, along each cut.
#[derive(Default)]
struct Span {
    start: Point,
    end: Point,
    /// The number of results that the task accumulates, and their stride along each cut.
    results: usize,
    result_strides: Point,
}

/// One launch of a schedule. Workers get it by value, so that they have few cache lines to fetch.
#[derive(Clone, Copy)]
struct Invocation<'a> {
    schedule: &'a Schedule,
    kernel: &'a Kernel,
    slots: &'a [usize],
    scalars: &'a [u64],
    /// The address of every task's accumulators, if results have several parts; or else of a copy of
    /// a scatter's target for each worker but the first.
    shared: usize,
}

/// Moves a cursor by some positions along a cut.
#[inline]
fn advance(cursor: &mut Cursor, cut: &Cut, by: isize) {
    for (base, stride) in cursor.bases[base::ACCESSES..].iter_mut().zip(&cut.strides) {
        // SAFETY: a cut has a stride for each access, and a cursor has a base for each.
        let base = unsafe { base.assume_init_mut() };
        *base = base.wrapping_add_signed(by.wrapping_mul(*stride));
    }
    cursor.item = cursor.item.wrapping_add_signed(by * cut.items as isize);
}

impl Invocation<'_> {
    /// # Safety
    /// As for `Backend::launch`, and nothing else uses the shared scratch.
    unsafe fn run(self) {
        let schedule = self.schedule;
        let &Schedule {
            tasks,
            parts,
            bundle,
            ..
        } = schedule;
        let target = (schedule.private).map(|access| &schedule.step.accesses[access]);
        let copies = || (1..threads::count()).map(|worker| self.private_copy(worker));
        let reads = [self.slots.as_ptr().addr(), self.scalars.as_ptr().addr()];
        // SAFETY: tasks write to disjoint elements, or to their worker's copy of the target, which is
        // `scatter_len` words. Each stage starts once the one before is done.
        unsafe {
            if let Some(target) = target {
                // Adding -0.0 changes no `f64`, and 0 no `i64`.
                let zero = MaybeUninit::new(u64::from(target.dtype.is_float()) << 63);
                for copy in copies() {
                    std::slice::from_raw_parts_mut(
                        copy as *mut MaybeUninit<u64>,
                        schedule.step.scatter_len,
                    )
                    .fill(zero);
                }
            }
            threads::run(tasks.div_ceil(bundle), reads, &move |worker, first| {
                for task in (first * bundle..tasks).take(bundle) {
                    self.task(worker, task);
                }
            });
            if parts > 1 {
                threads::run(tasks / parts, reads, &move |_, results| {
                    self.merge_parts(results * parts)
                });
            }
            if let Some(target) = target {
                let add = reduce::of(ReducerKind::Sum, target.dtype).merge;
                let to = Origin::of(target).among(self.slots) as *mut u8;
                copies().for_each(|copy| add(copy as *const u8, to, schedule.step.scatter_len, 0));
            }
        }
    }

    fn private_copy(&self, worker: usize) -> usize {
        self.shared + (worker - 1) * self.schedule.private_bytes()
    }

    /// Calls `body` with a task's span, the cursor of its first tile, and this thread's scratch.
    #[inline(always)]
    fn enter(&self, task: usize, body: impl FnOnce(&Span, &mut Cursor, usize)) {
        let (schedule, span) = (self.schedule, self.schedule.span(task));
        let mut lines = SCRATCH.try_with(Cell::take).unwrap_or_default();
        lines.reserve_exact(schedule.scratch / LINE);
        let (scratch, mut cursor) = (lines.as_mut_ptr() as usize, MaybeUninit::uninit());
        let cursor = self.kernel.cursor(&mut cursor, self.slots, self.scalars);
        let own = scratch + schedule.staged_bytes;
        let accumulators = match schedule.parts {
            1 => own,
            _ => self.shared + task * schedule.accumulator_bytes,
        };
        cursor.set(base::ACCUMULATORS, accumulators);
        cursor.set(base::SCRATCH, own + schedule.accumulator_bytes);
        for (cut, &start) in schedule.cuts.iter().zip(&span.start) {
            advance(cursor, cut, start as isize);
        }
        cursor.first_item = cursor.item;
        body(&span, cursor, scratch);
        if schedule.streams {
            end_streaming();
        }
        let _ = SCRATCH.try_with(|kept| kept.set(lines));
    }

    /// # Safety
    /// As for `Backend::launch`. No other thread has this task, or is this worker.
    unsafe fn task(&self, worker: usize, task: usize) {
        let schedule = self.schedule;
        // SAFETY: the staged operands have their part of the scratch, and the cursor is the span's.
        self.enter(task, |span, cursor, scratch| unsafe {
            if let Some(access) = schedule.private.filter(|_| worker > 0) {
                let target = Origin::of(&schedule.step.accesses[access]).among(self.slots);
                let base = cursor.bases[base::ACCESSES + access].assume_init_mut();
                *base = self
                    .private_copy(worker)
                    .wrapping_add(base.wrapping_sub(target));
            }
            for each in &schedule.staged {
                cursor.set(base::ACCESSES + each.access, scratch + each.offset);
                self.copy_in(each, span, scratch + each.offset);
            }
            self.tiles(span, cursor);
            if schedule.parts == 1 && !schedule.accumulators.is_empty() {
                self.finish(span, cursor);
            }
        });
    }

    /// Runs each tile of a span, and leaves the cursor where it was.
    ///
    /// # Safety
    /// The cursor is at the start of the span, with valid bases and accumulators of its own.
    unsafe fn tiles(&self, span: &Span, cursor: &mut Cursor) {
        let Schedule { cuts, body, .. } = self.schedule;
        let (mut at, mut shape) = (span.start, usize::MAX);
        let innermost = cuts.iter().rposition(|cut| cut.tile < cut.task);
        'tiles: loop {
            if std::mem::replace(&mut shape, body.choose(&at, &span.end)) != shape {
                cursor.moved |= FIRST;
            }
            let program = &body.programs[shape];
            loop {
                // SAFETY: the cursor is of a tile in the span, and this is the program for its shape.
                unsafe { program.run(cursor) };
                // Most tiles follow one of the same shape, along the innermost cut that has several.
                let Some(index) = innermost else { break };
                let cut = &cuts[index];
                if at[index] + 2 * cut.tile > span.end[index] {
                    break;
                }
                at[index] += cut.tile;
                advance(cursor, cut, cut.tile as isize);
                cursor.result += cut.tile * span.result_strides[index];
                cursor.moved = 1 << cut.dim;
            }
            cursor.moved = 0;
            for (index, cut) in cuts.iter().enumerate().rev() {
                let wraps = at[index] + cut.tile >= span.end[index];
                let by = match wraps {
                    true => span.start[index] as isize - at[index] as isize,
                    false => cut.tile as isize,
                };
                at[index] = at[index].wrapping_add_signed(by);
                advance(cursor, cut, by);
                let results = by * span.result_strides[index] as isize;
                cursor.result = cursor.result.wrapping_add_signed(results);
                cursor.moved |= DimSet::from(by != 0) << cut.dim;
                if !wraps {
                    continue 'tiles;
                }
            }
            break;
        }
    }

    /// # Safety
    /// As for `Backend::launch`, with the operand's part of the scratch at `to`.
    unsafe fn copy_in(&self, staged: &Staged, span: &Span, to: usize) {
        let Schedule { step, cuts, .. } = self.schedule;
        let (source, size) = (&staged.source, staged.source.dtype.size());
        let mut from = Origin::of(source).among(self.slots);
        for (cut, &start) in cuts.iter().zip(&span.start) {
            from = from.wrapping_add_signed((start * size) as isize * source.strides[cut.dim]);
        }
        let axis = |dim: usize| {
            let extent = match cuts.iter().position(|cut| cut.dim == dim) {
                Some(cut) => span.end[cut] - span.start[cut],
                None => step.dims[dim],
            };
            (
                extent,
                [source, &step.accesses[staged.access]].map(|access| access.strides[dim]),
            )
        };
        let copier = copier(step.each(source.varies()).map(axis), size);
        // SAFETY: the box is the span's part of the operand, and the schedule made room for it.
        unsafe { copier.run(from as *const u8, to as *mut u8) };
    }

    /// Merges, in order, the parts of the results that task `first` began, and finishes them.
    ///
    /// # Safety
    /// As for `Backend::launch`, and every task has left its accumulators in the shared scratch.
    unsafe fn merge_parts(&self, first: usize) {
        let schedule = self.schedule;
        // SAFETY: those tasks have the same results, whose accumulators no other thread is using.
        self.enter(first, |span, cursor, _| unsafe {
            for each in &schedule.accumulators {
                let of = |task| self.shared + task * schedule.accumulator_bytes + each.offset;
                for task in first + 1..first + schedule.parts {
                    (each.loops.merge)(
                        of(task) as *const u8,
                        of(first) as *mut u8,
                        span.results,
                        0,
                    );
                }
            }
            self.finish(span, cursor);
        });
    }

    /// # Safety
    /// The cursor is at the start of the span, and its accumulators hold all the items.
    unsafe fn finish(&self, span: &Span, cursor: &mut Cursor) {
        let tail = &self.schedule.tail;
        cursor.moved = FIRST;
        // SAFETY: the caller guarantees the cursor, and this is the program for the span's shape.
        unsafe { tail.programs[tail.choose(&span.start, &span.end)].run(cursor) };
    }
}

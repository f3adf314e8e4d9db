//! Runs a kernel: threads take tasks, and a task walks its tiles.

use super::compile::Accumulator;
use super::kernel::{Cut, Kernel, Origin, Point, SMALL_SCRATCH, Staged};
use super::program::{FIRST, Frame, Program, base};
use super::threads;
use crate::plan::DimSet;
use crate::{Device, Result};
use evenkeel_ir::Fold;
use evenkeel_simd::copy::{Axis, Copier};
use evenkeel_simd::fold;
use evenkeel_simd::memory::{LINE, end_streaming};
use std::cell::Cell;
use std::mem::MaybeUninit;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(#[allow(dead_code, reason = "only its bytes are used")] MaybeUninit<[u8; LINE]>);

thread_local! {
    static SCRATCH: Cell<Vec<Line>> = const { Cell::new(Vec::new()) };
}

impl Kernel {
    /// # Safety
    /// As for `Backend::launch`.
    #[inline(always)]
    pub unsafe fn launch(&self, slots: &[usize], scalars: &[u64]) -> Result<()> {
        let Some(small) = &self.small else {
            let kernel = self;
            // SAFETY: the caller's promise.
            return unsafe {
                Launch {
                    kernel,
                    slots,
                    scalars,
                }
                .run()
            };
        };
        let mut frame = MaybeUninit::uninit();
        let frame = Frame::first(&mut frame);
        for (place, slot) in frame.slots().iter_mut().zip(&slots[..small.slots]) {
            // SAFETY: that is a reference. A plain copy would be by wider loads, which would wait.
            place.write(unsafe { std::ptr::read_volatile(slot) });
        }
        // SAFETY: the caller's promise, and the frame has the slots.
        unsafe { self.run_small(&small.program, frame, scalars) };
        Ok(())
    }

    /// [`launch`](Self::launch), with so many slots already in a new frame. It does not say why it fails.
    ///
    /// # Safety
    /// As for `Backend::launch`.
    #[inline(always)]
    pub unsafe fn launch_in(&self, frame: &mut Frame, slots: usize, scalars: &[u64]) -> Option<()> {
        // SAFETY: the caller's promise.
        unsafe {
            let Some(small) = &self.small else {
                let (kernel, slots) = (self, frame.slots()[..slots].assume_init_ref());
                return Launch {
                    kernel,
                    slots,
                    scalars,
                }
                .run()
                .ok();
            };
            self.run_small(&small.program, frame, scalars);
        }
        Some(())
    }

    /// # Safety
    /// As for `Backend::launch`, with this kernel's small program, and a new frame that has its slots.
    #[inline(always)]
    unsafe fn run_small(&self, program: &Program, frame: &mut Frame, scalars: &[u64]) {
        /// The most scratch that keeps the stack frame within a page. A larger frame takes time to probe.
        const INLINE_SCRATCH: usize = 2 << 10;
        self.set_words(frame, scalars);
        frame.set(base::ZERO, 0);
        // SAFETY: the caller's promise. A small step is one tile, whose registers fit that scratch.
        unsafe {
            if program.scratch <= INLINE_SCRATCH {
                on_stack::<{ INLINE_SCRATCH / LINE }>(program, frame)
            } else {
                on_more_stack(program, frame)
            }
        }
    }

    #[inline(always)]
    fn set_words(&self, frame: &mut Frame, scalars: &[u64]) {
        frame.set(base::SCALARS, scalars.as_ptr() as usize);
        frame.set(base::CONSTANTS, self.constants.as_ptr() as usize);
    }
}

/// # Safety
/// As for [`Program::run`], but that the frame lacks its scratch, which is at most so many lines.
#[inline(always)]
unsafe fn on_stack<const LINES: usize>(program: &Program, frame: &mut Frame) {
    let mut scratch = MaybeUninit::<[Line; LINES]>::uninit();
    frame.set(base::SCRATCH, scratch.as_mut_ptr() as usize);
    // SAFETY: the caller's promise.
    unsafe { program.run_some(frame, |_| true) };
}

/// # Safety
/// As for [`on_stack`], with any small program.
#[inline(never)]
unsafe fn on_more_stack(program: &Program, frame: &mut Frame) {
    // SAFETY: the caller's promise.
    unsafe { on_stack::<{ SMALL_SCRATCH / LINE }>(program, frame) }
}

#[derive(Clone, Copy)]
struct Launch<'a> {
    kernel: &'a Kernel,
    slots: &'a [usize],
    scalars: &'a [u64],
}

/// The part of a step that a task covers.
struct Span {
    start: Point,
    end: Point,
    /// The stride of the task's results along each cut, and their number.
    results: (Point, usize),
}

impl Launch<'_> {
    /// Calls `body` with the frame of the step's first point, and the address of this thread's scratch.
    #[inline(always)]
    fn with_frame(&self, body: impl FnOnce(&mut Frame, usize)) {
        let kernel = self.kernel;
        let mut lines = SCRATCH.try_with(Cell::take).unwrap_or_default();
        lines.reserve_exact(kernel.scratch / LINE);
        let (scratch, mut frame) = (lines.as_mut_ptr() as usize, MaybeUninit::uninit());
        let frame = Frame::first(&mut frame);
        frame.set(base::STATES, scratch + kernel.states.1);
        frame.set(base::SCRATCH, scratch + kernel.states.1 + kernel.states.0);
        kernel.set_words(frame, self.scalars);
        for (base, origin) in frame.bases[base::ACCESSES..]
            .iter_mut()
            .zip(&kernel.origins)
        {
            base.write(origin.among(self.slots));
        }
        body(frame, scratch);
        if kernel.streams {
            end_streaming();
        }
        let _ = SCRATCH.try_with(|kept| kept.set(lines));
    }

    /// # Safety
    /// As for `Backend::launch`.
    #[inline(never)]
    unsafe fn run(&self) -> Result<()> {
        let kernel = self.kernel;
        if kernel.cuts.is_empty() {
            // SAFETY: the caller's promise. The one tile is the whole step.
            self.with_frame(|frame, _| unsafe { kernel.body.programs[0].run(frame) });
            return Ok(());
        }
        let (states, helpers) = (kernel.states.0, threads::count() - 1);
        let private = kernel.private.map_or(0, |(_, len)| {
            (len * size_of::<u64>()).next_multiple_of(LINE)
        });
        let shared = Device::CPU.allocate(if kernel.splits > 1 {
            kernel.tasks * states
        } else {
            helpers * private
        } as u128)?;
        let (shared, _held) = (shared.address(), shared);
        if let Some((access, _)) = kernel.private {
            // Adding -0.0 changes no `f64`, and 0 no `i64`.
            let zero = if kernel.step.accesses[access].dtype.is_float() {
                (-0f64).to_bits()
            } else {
                0
            };
            // SAFETY: that is the whole of the new buffer.
            unsafe {
                std::slice::from_raw_parts_mut(
                    shared as *mut MaybeUninit<u64>,
                    helpers * private / 8,
                )
            }
            .fill(MaybeUninit::new(zero));
        }
        // The work holds its own copy of all that it can, so that a helper has little to fetch.
        let (launch, reads) = (
            *self,
            [self.slots.as_ptr().addr(), self.scalars.as_ptr().addr()],
        );
        threads::run(kernel.tasks, reads, &move |worker, task| {
            launch.with_frame(|frame, scratch| {
                if let Some((access, _)) = kernel.private.filter(|_| worker > 0) {
                    frame.set(base::ACCESSES + access, shared + (worker - 1) * private);
                }
                if kernel.splits > 1 {
                    frame.set(base::STATES, shared + task * states);
                }
                // SAFETY: the caller's promise. Tasks write to disjoint parts, or to private copies.
                unsafe { launch.task(&launch.span(task), frame, scratch) };
            });
        });
        if kernel.splits > 1 {
            // SAFETY: every task has left its states in `shared`, and each group's are its own.
            threads::run(
                kernel.tasks / kernel.splits,
                reads,
                &move |_, group| unsafe { launch.combine(group * kernel.splits, shared) },
            );
        }
        if let Some((access, len)) = kernel.private {
            let target = &kernel.step.accesses[access];
            let add = fold::of(Fold::Sum, target.dtype).merge;
            for helper in 0..helpers {
                // SAFETY: the target and each copy are `len` initialised sums, and the tasks are done.
                unsafe {
                    add(
                        (shared + helper * private) as *const u8,
                        kernel.origins[access].among(self.slots) as *mut u8,
                        len,
                    )
                };
            }
        }
        Ok(())
    }

    fn span(&self, task: usize) -> Span {
        let Kernel {
            step, tiling, cuts, ..
        } = self.kernel;
        let mut span = Span {
            start: Point::default(),
            end: Point::default(),
            results: (Point::default(), 1),
        };
        for (index, cut) in cuts.iter().enumerate() {
            span.start[index] = task / cut.period % cut.size.div_ceil(cut.task) * cut.task;
            span.end[index] = cut.size.min(span.start[index] + cut.task);
        }
        for dim in step
            .each(step.kept())
            .rev()
            .filter(|_| !self.kernel.accumulators.is_empty())
        {
            let cut = cuts.iter().position(|cut| cut.dim == dim);
            cut.inspect(|&cut| span.results.0[cut] = span.results.1);
            span.results.1 *= cut.map_or(tiling.task[dim], |cut| span.end[cut] - span.start[cut]);
        }
        span
    }

    /// Moves a frame by some positions along a cut.
    #[inline]
    fn shift(frame: &mut Frame, cut: &Cut, by: isize) {
        for (base, stride) in frame.bases[base::ACCESSES..].iter_mut().zip(&cut.strides) {
            // SAFETY: a cut has a stride for each access, and a frame has a base for each.
            let base = unsafe { base.assume_init_mut() };
            *base = base.wrapping_add_signed(by.wrapping_mul(*stride));
        }
        frame.item += by as i64 * cut.items as i64;
    }

    /// # Safety
    /// As for `Backend::launch`; the frame is from `with_frame`, and its states are this task's own.
    unsafe fn task(&self, span: &Span, frame: &mut Frame, scratch: usize) {
        let Kernel {
            cuts,
            body,
            accumulators,
            staged,
            ..
        } = self.kernel;
        cuts.iter()
            .zip(span.start)
            .for_each(|(cut, start)| Self::shift(frame, cut, start as isize));
        // SAFETY: the states and the staged operands have their parts of the scratch, and each frame
        // is of a tile in the span, with the program for its shape.
        unsafe {
            for each in accumulators {
                (each.loops.reset)(
                    (frame.bases[base::STATES].assume_init() + each.offset) as *mut u8,
                    span.results.1,
                );
            }
            for each in staged {
                frame.set(base::ACCESSES + each.access, scratch + each.offset);
                self.copy_in(each, span, scratch + each.offset);
            }
            let (mut at, mut shape) = (span.start, usize::MAX);
            let innermost = cuts.iter().rposition(|cut| cut.tile < cut.task);
            'tiles: loop {
                if std::mem::replace(&mut shape, body.choose(&at)) != shape {
                    frame.moved |= FIRST;
                }
                let program = &body.programs[shape];
                loop {
                    program.run(frame);
                    // Most tiles follow one of the same shape, along the innermost cut that has several.
                    let Some(index) = innermost else { break };
                    let cut = &cuts[index];
                    if at[index] + 2 * cut.tile > span.end[index] {
                        break;
                    }
                    at[index] += cut.tile;
                    Self::shift(frame, cut, cut.tile as isize);
                    frame.result += cut.tile * span.results.0[index];
                    frame.moved = 1 << cut.dim;
                }
                frame.moved = 0;
                for (index, cut) in cuts.iter().enumerate().rev() {
                    let wraps = at[index] + cut.tile >= span.end[index];
                    let by = if wraps {
                        span.start[index] as isize - at[index] as isize
                    } else {
                        cut.tile as isize
                    };
                    at[index] = at[index].wrapping_add_signed(by);
                    Self::shift(frame, cut, by);
                    frame.result = frame
                        .result
                        .wrapping_add_signed(by * span.results.0[index] as isize);
                    frame.moved |= DimSet::from(by != 0) << cut.dim;
                    if !wraps {
                        continue 'tiles;
                    }
                }
                break;
            }
            if self.kernel.splits == 1 && !accumulators.is_empty() {
                self.finish(span, frame);
            }
        }
    }

    /// # Safety
    /// As for `Backend::launch`, with the operand's part of the scratch at `to`.
    unsafe fn copy_in(&self, staged: &Staged, span: &Span, to: usize) {
        let Kernel { step, cuts, .. } = self.kernel;
        let (source, size) = (&staged.source, staged.source.dtype.size());
        let (mut from, mut extents) = (Origin::of(source).among(self.slots), step.dims.clone());
        for (index, cut) in cuts.iter().enumerate() {
            from = from.wrapping_add_signed(
                span.start[index] as isize * source.strides[cut.dim] * size as isize,
            );
            extents[cut.dim] = span.end[index] - span.start[index];
        }
        let axis = |dim: usize| Axis {
            extent: extents[dim],
            from: source.strides[dim],
            to: step.accesses[staged.access].strides[dim],
        };
        // SAFETY: the box is the span's part of the operand, and `stage` made room for it.
        unsafe {
            Copier::new(step.each(source.varies()).map(axis), size)
                .run(from as *const u8, to as *mut u8)
        };
    }

    /// Merges, in order, the states of the tasks from `first` on that share its results, and finishes them.
    ///
    /// # Safety
    /// As for `Backend::launch`, with every task's states at `states`.
    unsafe fn combine(&self, first: usize, states: usize) {
        let (kernel, span) = (self.kernel, self.span(first));
        let of = |task: usize, each: &Accumulator| {
            (states + task * kernel.states.0 + each.offset) as *mut u8
        };
        self.with_frame(|frame, _| {
            frame.set(base::STATES, states + first * kernel.states.0);
            kernel
                .cuts
                .iter()
                .zip(span.start)
                .for_each(|(cut, start)| Self::shift(frame, cut, start as isize));
            // SAFETY: the caller's promise; those tasks have the same number of results.
            unsafe {
                for (task, each) in (first + 1..first + kernel.splits)
                    .flat_map(|task| kernel.accumulators.iter().map(move |each| (task, each)))
                {
                    (each.loops.merge)(of(task, each), of(first, each), span.results.1);
                }
                self.finish(&span, frame);
            }
        });
    }

    /// # Safety
    /// The frame is at the start of the span, and its states hold all the items.
    unsafe fn finish(&self, span: &Span, frame: &mut Frame) {
        frame.moved = FIRST;
        // SAFETY: the caller's promise, with the program for the span's shape.
        unsafe { self.kernel.tail.programs[self.kernel.tail.choose(&span.start)].run(frame) };
    }
}

//! Evaluation: flatten an expression, look up its executable, and run that.

use crate::device::on_runtime;
use crate::expr::{Flat, Hole, Node, Term, check_together, nodes_of};
use crate::plan::{Plan, PlanReport};
use crate::program::Arguments;
use crate::runtime::{Recent, Slots, Stop, Temporaries};
use crate::{Device, Element, Error, Expr, Result, Shape, Site};
use evenkeel_ir::DType;
use smallvec::SmallVec;
use std::cell::Cell;
use std::mem::MaybeUninit;
use std::slice;

/// The longest program after which a thread keeps the memory that it was flattened in.
const KEPT_INSTRUCTIONS: usize = 1 << 10;

pub(crate) type Terms = SmallVec<Term, 2>;

/// What a thread keeps between evaluations.
#[derive(Default)]
struct Workspace {
    flat: Flat,
    recent: Recent,
}

thread_local! {
    static WORKSPACE: Cell<Option<Box<Workspace>>> = const { Cell::new(None) };
}

/// The values of the placeholders that stand for a compiled function's arguments: the [`Node::id`]
/// of each, and an address or a scalar's bits.
pub(crate) type Values<'a> = &'a [(usize, u64)];

/// The position among some placeholders of the one that a hole waits for.
pub(crate) fn position_of(
    hole: &Hole,
    mut placeholders: impl Iterator<Item = usize>,
) -> Result<usize> {
    let site = hole.site;
    (placeholders.position(|id| id == hole.placeholder)).ok_or(Error::Placeholder { site })
}

/// The device of terms that are all on one, unless they are only scalars.
#[inline]
pub(crate) fn device_of(terms: &[Term]) -> Option<&Device> {
    terms.iter().find_map(Term::device)
}

/// Calls `run` with the device, the slots and the scalars of roots that carry no error and
/// are all on one device. Scalars alone run on the CPU.
#[inline]
fn with_slots<R>(
    roots: &[Term],
    values: Values,
    run: impl FnOnce(&Device, &mut Slots, &[u64]) -> Result<R, Stop>,
) -> Result<R> {
    let kept = WORKSPACE.try_with(Cell::take).ok().flatten();
    let mut workspace = kept.unwrap_or_default();
    let Workspace { flat, recent } = &mut *workspace;
    let outcome = (|| {
        let device = device_of(roots).unwrap_or(&Device::CPU);
        flat.flatten(roots, |_| {});
        for hole in &flat.holes {
            let (_, word) = values[position_of(hole, values.iter().map(|value| value.0))?];
            match hole.is_scalar {
                true => flat.arguments.scalars[hole.index] = word,
                false => {
                    flat.arguments.addresses[hole.index] =
                        flat.arguments.addresses[hole.index].wrapping_add(word as usize)
                }
            }
        }
        device.refuse_capture()?;
        let executable =
            on_runtime!(device, runtime => runtime.lookup(recent, &flat.program, &flat.arguments))?;
        let Arguments {
            addresses, scalars, ..
        } = &mut flat.arguments;
        executable
            .plan
            .buffers
            .iter()
            .for_each(|_| addresses.push(0));
        run(device, &mut Slots::new(executable, addresses), scalars)
    })();
    if flat.program.instructions().len() > KEPT_INSTRUCTIONS {
        *flat = Flat::default();
    }
    let _ = WORKSPACE.try_with(|kept| kept.set(Some(workspace)));
    outcome.map_err(|stop| error_of(stop, roots, values))
}

/// A new array's term for each root that has a result, whose values are yet to be written.
#[inline(always)]
pub(crate) fn allocate_results(
    site: Site,
    device: &Device,
    roots: &[Term],
    slots: &mut Slots,
) -> Result<Terms, Box<Error>> {
    let mut results = Terms::new();
    for (root, slot) in roots.iter().zip(slots.outputs()) {
        if let Some(slot) = *slot {
            let (dtype, shape) = (root.dtype, root.shape());
            let buffer = device.allocate(shape.size() as u128 * dtype.size() as u128)?;
            slots.set(slot, buffer.address(), buffer.bytes());
            results.push(Term::data(site, buffer, dtype, shape));
        }
    }
    Ok(results)
}

/// Evaluates roots that carry no error and are all on one device, and gives a term with a buffer
/// for each that does not write in place.
///
/// # Safety
/// If a root writes in place, its caller holds the only references to the target. Each address among
/// `values` is of a live array that its placeholder describes.
pub(crate) unsafe fn evaluate_with(site: Site, roots: &[Term], values: Values) -> Result<Terms> {
    with_slots(roots, values, |device, slots, scalars| {
        let results = allocate_results(site, device, roots, slots)?;
        // SAFETY: the executable is for these arguments, whose arrays the roots or the caller keep
        // alive, and each result has a new buffer. After a failure the results are only dropped.
        on_runtime!(device, runtime => unsafe { runtime.run(slots, scalars, Temporaries::Pooled) })?;
        Ok(results)
    })
}

/// Replaces each term, none of which is a write, with one that has a buffer.
pub(crate) fn evaluate_all(site: Site, terms: &mut [Term]) -> Result<()> {
    check_together(site, terms)?;
    let lazy: SmallVec<Term, 8> = (terms.iter())
        .filter(|term| term.buffer().is_none())
        .cloned()
        .collect();
    if !lazy.is_empty() {
        // SAFETY: only `array::write` builds a term that writes in place.
        let results = unsafe { evaluate_with(site, &lazy, &[])? };
        let lazy = terms.iter_mut().filter(|term| term.buffer().is_none());
        lazy.zip(results).for_each(|(term, result)| *term = result);
    }
    Ok(())
}

/// The error for a run of `roots` that stopped.
#[cold]
pub(crate) fn error_of(stop: Stop, roots: &[Term], values: Values) -> Error {
    match stop {
        Stop::Failed(error) => *error,
        Stop::BadIndex(instruction) => {
            let node = nodes_of(roots)[instruction].expect("an operation checks the indices");
            let (Ok(error) | Err(error)) = first_bad_index(node, values);
            error
        }
    }
}

/// The error for the first bad index of a node that has one, below which every index is good.
fn first_bad_index(node: &Node, values: Values) -> Result<Error> {
    let axis =
        (node.kind.operation()).and_then(|operation| operation.checked_axis(node.inputs.len()));
    let (site, axis) = (node.site, axis.expect("the node checks its indices"));
    let size = node.inputs[0].shape()[axis];
    let indices = Expr::<i64>::new(node.inputs[1].cast(site, DType::I64)).reshape([-1]);
    let bad = indices.less(0) | indices.greater_equal(size as i64);
    let first = indices.take_or(0, bad.argmax(..), 0);
    // SAFETY: it writes no input, and `values` are those of a run whose caller still holds its arguments.
    let first = unsafe { evaluate_with(site, &[first.term], values)? }.remove(0);
    let index = Expr::<i64>::new(first).item()?.into();
    Ok(Error::Index {
        site,
        index,
        axis,
        size,
    })
}

/// The plan of roots that carry no error and are all on one device, or else on `device`.
pub(crate) fn report(roots: &[Term], device: &Device) -> PlanReport {
    let (mut flat, mut sites) = (Flat::default(), Vec::new());
    flat.flatten(roots, |node| sites.push(node.map(|node| node.site)));
    let device = device_of(roots).unwrap_or(device);
    let target = on_runtime!(device, runtime => runtime.target());
    PlanReport::new(
        &Plan::new(&flat.program, &flat.arguments.sizes, target),
        &sites,
    )
}

impl Term {
    /// A term with the same values, in a buffer. It is not a write.
    pub(crate) fn evaluated(&self, site: Site) -> Result<Self> {
        if self.check()?.buffer().is_some() {
            return Ok(self.clone());
        }
        // SAFETY: only `array::write` builds a term that writes in place.
        let mut results = unsafe { evaluate_with(site, slice::from_ref(self), &[])? };
        Ok(results.pop().expect("the root has a result"))
    }

    /// Initialises `bytes`, which are aligned for the elements, with the values.
    fn read_into(&self, bytes: &mut [MaybeUninit<u8>]) -> Result<()> {
        if let Some(buffer) = self.buffer() {
            return buffer.read(bytes);
        }
        with_slots(slice::from_ref(self), &[], |device, slots, scalars| {
            // SAFETY: the executable is for these arguments, whose arrays this term keeps alive.
            on_runtime!(device, runtime => unsafe { runtime.run_to_host(slots, scalars, bytes) })
        })
    }
}

impl<T: Element> Expr<T> {
    /// Computes the values, and gives them in row-major order.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let len = self.infer_shape()?.size();
        let mut values = crate::cpu::memory::vec_with_capacity(len)?;
        self.read_into(&mut values.spare_capacity_mut()[..len])?;
        // SAFETY: `read_into` has initialised that many.
        unsafe { values.set_len(len) };
        Ok(values)
    }

    /// Computes the value of an expression that has exactly one.
    #[track_caller]
    pub fn item(&self) -> Result<T> {
        check_length(Site::new("item"), self.term.check()?.shape(), 1)?;
        let mut value = [MaybeUninit::uninit()];
        self.read_into(&mut value)?;
        // SAFETY: `read_into` has initialised it.
        Ok(unsafe { value[0].assume_init() })
    }

    /// What evaluating it would launch, and why each temporary exists. Runs nothing.
    ///
    /// ```
    /// # use evenkeel::{Array, Device};
    /// let x = Array::full(&Device::best()?, 1f32, [1000, 64])?;
    /// let plan = (&x - x.mean(0)).abs().max(..).plan()?;
    /// // 1. mean: reads f32[1000, 64]; writes t1 f32[64] (a temporary of 256 bytes: mean at
    /// //    src/main.rs:4:20 is a reduction that cannot share its user's launch)
    /// // 2. sub, abs, max: reads f32[1000, 64], t1 f32[64]; writes f32[]
    /// println!("{plan}");
    /// assert_eq!(plan.launches(), 2);
    /// # Ok::<(), evenkeel::Error>(())
    /// ```
    pub fn plan(&self) -> Result<PlanReport> {
        let lazy = self.term.check()?.buffer().is_none();
        Ok(report(
            &slice::from_ref(&self.term)[..lazy.into()],
            &Device::CPU,
        ))
    }

    /// Initialises `values`, which is as long as the expression, unless it fails.
    fn read_into(&self, values: &mut [MaybeUninit<T>]) -> Result<()> {
        // SAFETY: the bytes are those of `values`, and may stay uninitialised as it may.
        self.term.read_into(unsafe {
            slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values))
        })
    }
}

pub(crate) fn check_length(site: Site, shape: &Shape, len: usize) -> Result<()> {
    if shape.size() == len {
        return Ok(());
    }
    let shape = shape.to_vec();
    Err(Error::Length { site, shape, len })
}

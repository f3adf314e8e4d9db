//! From expressions to a plan and a device, through what each thread keeps between calls.

use super::runtime::Compiled;
use super::{Backend, Device, Outputs, Stop};
use crate::cpu::{Cpu, Frame, RUNTIME};
use crate::expr::node::Term;
use crate::pattern::MOST;
use crate::tape::Tape;
use std::cell::Cell;
use std::mem::MaybeUninit;
use std::sync::Arc;

/// The longest key whose tape is kept.
const KEPT_KEY: usize = 1 << 12;
/// The most plans that a thread keeps at hand, and the longest key among them.
const RECENT: usize = 256;
const RECENT_KEY: usize = 256;

struct Workspace {
    tape: Tape,
    /// The CPU's plans, by their roots' hashes, which spare a small step the lock on its cache.
    /// A GPU's would keep its context alive.
    recent: [Option<Arc<Compiled<<Cpu as Backend>::Kernel>>>; RECENT],
}

thread_local! {
    static WORKSPACE: Cell<Option<Box<Workspace>>> = const { Cell::new(None) };
}

impl Workspace {
    #[cold]
    fn new() -> Box<Self> {
        Box::new(Self {
            tape: Tape::default(),
            recent: [const { None }; _],
        })
    }

    #[inline(always)]
    fn evaluate(&mut self, roots: &[&Term], outputs: Outputs) -> Result<(), Stop> {
        let tape = &mut self.tape;
        tape.record(roots)?;
        #[cfg(feature = "cuda")]
        if let Some(device @ Device(super::Handle::Cuda(runtime))) = (roots.iter())
            .find(|root| root.node().is_some_and(|node| node.home > Device::CPU.id()))
            .and_then(|root| root.device())
        {
            // SAFETY: the roots were just recorded.
            return unsafe { runtime.evaluate(device, (roots, tape), outputs) };
        }
        let runtime = &RUNTIME;
        let hashes = roots.iter().filter_map(|root| Some(root.node()?.hash));
        let recent = &mut self.recent[place_of(hashes.fold(0, u64::wrapping_add))];
        let plan = match recent {
            Some(plan) if is_same(&plan.key, &tape.key) => plan,
            _ if tape.key.len() > RECENT_KEY => {
                // SAFETY: the roots were just recorded.
                return unsafe { runtime.evaluate(&Device::CPU, (roots, tape), outputs) };
            }
            _ => recent.insert(runtime.plan(roots, tape)?),
        };
        // SAFETY: the plan's key is that of what was just recorded.
        unsafe { runtime.execute(&Device::CPU, plan, (roots, tape), outputs) }
    }
}

#[inline(always)]
fn place_of(hash: u64) -> usize {
    (hash >> (u64::BITS - RECENT.ilog2())) as usize
}

/// Word by word: wider loads would wait for the stores that have just written the key.
#[inline(always)]
fn is_same(a: &[u64], b: &[u64]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a == b)
}

/// Runs roots that carry no mistake, and are all on one device. Scalars alone run on the CPU.
#[inline(always)]
pub(crate) fn evaluate(roots: &[&Term], outputs: Outputs) -> Result<(), Stop> {
    let kept = WORKSPACE.try_with(Cell::take).ok().flatten();
    let mut workspace = kept.unwrap_or_else(Workspace::new);
    let outcome = workspace.evaluate(roots, outputs);
    if workspace.tape.key.len() <= KEPT_KEY {
        let _ = WORKSPACE.try_with(|kept| kept.set(Some(workspace)));
    }
    outcome
}

/// Runs a root that carries no mistake, if it is on the CPU and has a recent plan with a pattern.
/// Most do, and this takes no tape. `output` gets the result's bytes, and gives what to return and
/// where to write. On `None`, [`evaluate`] must do it, and reports any failure.
///
/// # Safety
/// The address is aligned and valid for the result, and nothing else uses it.
#[inline(always)]
pub(crate) unsafe fn evaluate_again<R>(
    root: &Term,
    output: impl FnOnce(u128) -> Option<(R, usize)>,
) -> Option<R> {
    let node = root.node().filter(|node| node.home <= Device::CPU.id())?;
    let again = |kept: &Cell<Option<Box<Workspace>>>| {
        // SAFETY: only `evaluate` and this thread's end change it, and nothing here leads to either.
        let workspace = unsafe { &*kept.as_ptr() }.as_deref()?;
        Some(&raw const **workspace.recent[place_of(node.hash)].as_ref()?)
    };
    // SAFETY: as above.
    let plan = unsafe { &*WORKSPACE.try_with(again).ok()?? };
    let (mut frame, mut scalars) = (MaybeUninit::uninit(), [MaybeUninit::uninit(); MOST]);
    let frame = Frame::first(&mut frame);
    let (pattern, bytes) = plan.pattern.as_ref()?;
    let (inputs, scalars) = pattern.gather(root, frame.slots(), &mut scalars)?;
    // SAFETY: the pattern matched, and has set the inputs' slots. It exists only
    // for a plan with one output, whose buffers' slots fit too. The rest is as in `Runtime::execute`.
    unsafe {
        let (result, address) = output(*bytes as u128)?;
        if plan.simple.is_none() {
            return run_again(plan, frame.slots(), (inputs, address), scalars).then_some(result);
        }
        frame.slots().get_unchecked_mut(inputs).write(address);
        (plan.steps.get_unchecked(0).kernel).launch_in(frame, inputs + 1, scalars)?;
        RUNTIME.launches.add(1);
        Some(result)
    }
}

/// Runs a plan that is not simple, and says whether that gave its output.
///
/// # Safety
/// So many slots are set, and they and the output are as [`Backend::launch`] requires.
#[inline(never)]
unsafe fn run_again(
    plan: &Compiled<<Cpu as Backend>::Kernel>,
    slots: &mut [MaybeUninit<usize>],
    (inputs, output): (usize, usize),
    scalars: &[u64],
) -> bool {
    let slots = &mut slots[..inputs + plan.buffers.len()];
    slots[inputs..].fill(MaybeUninit::new(0));
    slots[inputs + plan.outputs[0]].write(output);
    // SAFETY: the caller's promise, and the other slots have just been set.
    unsafe { RUNTIME.run_checked(plan, slots.assume_init_mut(), scalars) }.is_ok()
}

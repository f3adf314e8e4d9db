//! From expressions to a plan and a device, through what each thread keeps between calls.

use super::runtime::Compiled;
use super::{Backend, Device, Outcome, Outputs};
use crate::Result;
use crate::cpu::{Cpu, RUNTIME};
use crate::expr::node::Term;
use crate::tape::Tape;
use std::cell::Cell;
use std::sync::Arc;

/// The longest key whose tape is kept.
const KEPT_KEY: usize = 1 << 12;
/// The most plans that a thread keeps at hand, and the longest key among them.
const RECENT: usize = 64;
const RECENT_KEY: usize = 256;

struct Workspace {
    tape: Tape,
    /// The CPU's plans, by their keys' hashes, which spare a small step the lock on its cache.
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
    fn evaluate(&mut self, roots: &[&Term], outputs: Outputs) -> Result<Outcome> {
        let tape = &mut self.tape;
        tape.record(roots)?;
        #[cfg(feature = "cuda")]
        if let Some(device @ Device(super::Handle::Cuda(runtime))) = (roots.iter())
            .find(|root| root.node().is_some_and(|node| node.home > Device::CPU.id()))
            .and_then(|root| root.device())
        {
            let plan = runtime.plan(roots, tape)?;
            // SAFETY: that is the plan of what was just recorded.
            return unsafe { runtime.execute(device, &plan, (roots, tape), outputs) };
        }
        let (runtime, unkept) = (&*RUNTIME, &mut None);
        let plan = match &mut self.recent[place_of(&tape.key)] {
            Some(plan) if is_same(&plan.key, &tape.key) => plan,
            place => {
                let place = if tape.key.len() <= RECENT_KEY {
                    place
                } else {
                    unkept
                };
                place.insert(runtime.plan(roots, tape)?)
            }
        };
        // SAFETY: the plan's key is that of what was just recorded.
        unsafe { runtime.execute(&Device::CPU, plan, (roots, tape), outputs) }
    }
}

#[inline(always)]
fn place_of(key: &[u64]) -> usize {
    let folded = key.iter().fold(0, |hash: u64, &word| {
        hash.rotate_left(23).wrapping_add(word)
    });
    (folded.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - RECENT.ilog2())) as usize
}

/// Word by word: wider loads would wait for the stores that have just written the key.
#[inline(always)]
fn is_same(a: &[u64], b: &[u64]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a == b)
}

/// Runs roots that carry no mistake, and are all on one device. Scalars alone run on the CPU.
pub(crate) fn evaluate(roots: &[&Term], outputs: Outputs) -> Result<Outcome> {
    let kept = WORKSPACE.try_with(Cell::take).ok().flatten();
    let mut workspace = kept.unwrap_or_else(Workspace::new);
    let outcome = workspace.evaluate(roots, outputs);
    if workspace.tape.key.len() <= KEPT_KEY {
        let _ = WORKSPACE.try_with(|kept| kept.set(Some(workspace)));
    }
    outcome
}

//! A back end, with its pool and its plans, which are cached by the expression's structure.

use super::Stats;
use crate::Result;
use crate::counter::Counter;
use crate::expr::node::Term;
use crate::pattern::{self, Pattern};
use crate::plan::PACK_BYTES;
use crate::plan::Plan;
use crate::runtime::{Backend, Pool};
use crate::tape::Tape;
use lru::LruCache;
use parking_lot::Mutex;
use std::sync::{Arc, LazyLock};

/// The most plans that a device keeps.
const PLANS: usize = 1024;
/// The most words that their keys have in all, not counting the newest plan's.
const PLAN_WORDS: usize = 1 << 18;

pub(crate) struct Runtime<B: Backend> {
    plans: LazyLock<Mutex<Plans<B::Kernel>>>,
    pub(super) launches: Counter,
    pub pool: Pool,
    pub backend: B,
}

struct Plans<K> {
    cache: LruCache<Arc<[u64]>, Arc<Compiled<K>>>,
    words: usize,
}

/// A [`Plan`] for one device. Buffers are numbered from 0 here.
pub(super) struct Compiled<K> {
    pub key: Arc<[u64]>,
    pub steps: Vec<Stage<K>>,
    pub buffers: Vec<u128>,
    pub outputs: Vec<usize>,
    pub flag: Option<usize>,
    /// If it is one step, and its one buffer is its output, the bytes of that.
    pub simple: Option<u128>,
    /// That of its one root, and the bytes of its output, if it runs on the host and is small.
    pub pattern: Option<(Pattern, usize)>,
}

pub(super) struct Stage<K> {
    pub kernel: K,
    /// The temporaries that this step is the first to use, and the last.
    pub first: Vec<usize>,
    pub last: Vec<usize>,
}

impl<B: Backend> Runtime<B> {
    pub const fn new(backend: B) -> Self {
        Self {
            plans: LazyLock::new(|| {
                Mutex::new(Plans {
                    cache: LruCache::unbounded(),
                    words: 0,
                })
            }),
            launches: Counter::new(0),
            pool: Pool::new(),
            backend,
        }
    }

    pub fn stats(&self) -> Stats {
        let (compilations, modules) = self.backend.compiled();
        let (launches, plans) = (self.launches.get(), self.plans.lock().cache.len());
        Stats {
            launches,
            compilations,
            plans,
            modules,
            ..self.pool.stats()
        }
    }

    #[cold]
    fn compile(&self, roots: &[&Term], tape: &Tape) -> Result<Arc<Compiled<B::Kernel>>> {
        let plan = Plan::new(roots, tape, B::BINS);
        let inputs = tape.addresses.len();
        let mut lives = vec![None; plan.buffers.len()];
        let aligned = |slot: usize| {
            tape.addresses
                .get(slot)
                .is_none_or(|address| address.is_multiple_of(PACK_BYTES))
        };
        let mut steps = Vec::with_capacity(plan.steps.len());
        for (index, step) in plan.steps.into_iter().enumerate() {
            for buffer in step
                .accesses
                .iter()
                .filter_map(|access| access.slot?.checked_sub(inputs))
            {
                lives[buffer].get_or_insert((index, index)).1 = index;
            }
            steps.push(Stage {
                kernel: self
                    .backend
                    .compile(&self.backend.prepare(&step), step, &aligned)?,
                first: Vec::new(),
                last: Vec::new(),
            });
        }
        let outputs: Vec<usize> = plan.outputs.iter().map(|slot| slot - inputs).collect();
        let flag = plan.flag.map(|slot| slot - inputs);
        outputs
            .iter()
            .chain(&flag)
            .for_each(|&buffer| lives[buffer] = None);
        for (buffer, (first, last)) in lives
            .iter()
            .enumerate()
            .filter_map(|(buffer, life)| Some((buffer, (*life)?)))
        {
            steps[first].first.push(buffer);
            steps[last].last.push(buffer);
        }
        let compiled = Arc::new(Compiled {
            key: tape.key[..].into(),
            pattern: match (roots, &outputs[..]) {
                ([root], &[output])
                    if B::IS_HOST && inputs + plan.buffers.len() <= pattern::MOST =>
                {
                    Pattern::new(root).zip(plan.buffers[output].try_into().ok())
                }
                _ => None,
            },
            simple: (steps.len() == 1 && plan.buffers.len() == 1 && outputs.len() == 1)
                .then(|| plan.buffers[0]),
            steps,
            buffers: plan.buffers,
            outputs,
            flag,
        });

        let mut plans = self.plans.lock();
        while (plans.cache.len() >= PLANS || plans.words > PLAN_WORDS)
            && let Some((key, _)) = plans.cache.pop_lru()
        {
            plans.words -= key.len();
        }
        if plans
            .cache
            .put(compiled.key.clone(), compiled.clone())
            .is_none()
        {
            plans.words += tape.key.len();
        }
        Ok(compiled)
    }

    /// The plan of the roots that `tape` has recorded.
    #[inline(never)]
    pub(super) fn plan(&self, roots: &[&Term], tape: &Tape) -> Result<Arc<Compiled<B::Kernel>>> {
        let cached = self.plans.lock().cache.get(&tape.key[..]).cloned();
        cached.map_or_else(|| self.compile(roots, tape), Ok)
    }
}

impl<B: Backend> Drop for Runtime<B> {
    fn drop(&mut self) {
        // No array is left to care, so a failure can only be tried again.
        let _ = self
            .pool
            .trim(&self.backend)
            .or_else(|_| self.pool.trim(&self.backend));
    }
}

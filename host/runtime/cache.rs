//! The plan cache, which has two levels.
//!
//! A device keeps *templates*: plans with symbolic sizes, by program. Each thread keeps its recent
//! *executables*: templates bound to sizes and compiled. Planning takes tens of microseconds, binding
//! about one, and finding a recent executable takes no lock.

use super::{Backend, Runtime};
use crate::Result;
use crate::plan::{Binding, PACK_BYTES, Plan, Target};
use crate::program::{Arguments, Program};
use lru::LruCache;
use rustc_hash::{FxBuildHasher, FxHasher};
use smallvec::SmallVec;
use std::any::Any;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// The most templates that a device keeps for one program, each for another class of shapes.
const CLASSES: usize = 16;

/// An LRU cache of plans, bounded in their number and in their programs' instructions.
struct Bounded<K, V> {
    entries: LruCache<K, (V, usize), FxBuildHasher>,
    instructions: usize,
    most_entries: usize,
}

impl<K: Hash + Eq, V> Bounded<K, V> {
    /// The mean number of instructions that its entries may have, not counting the newest.
    const INSTRUCTIONS: usize = 256;

    fn new(most_entries: usize) -> Self {
        Self {
            entries: LruCache::unbounded_with_hasher(FxBuildHasher),
            instructions: 0,
            most_entries,
        }
    }

    fn remove(&mut self, key: &K) -> Option<V> {
        let (value, instructions) = self.entries.pop(key)?;
        self.instructions -= instructions;
        Some(value)
    }

    fn insert(&mut self, key: K, value: V, instructions: usize) {
        self.remove(&key);
        while (self.entries.len() >= self.most_entries
            || self.instructions > self.most_entries * Self::INSTRUCTIONS)
            && let Some((_, (_, evicted))) = self.entries.pop_lru()
        {
            self.instructions -= evicted;
        }
        self.instructions += instructions;
        self.entries.put(key, (value, instructions));
    }
}

/// A plan, and what the back end has prepared for each of its steps.
struct Template<P> {
    program: Arc<Program>,
    plan: Arc<Plan>,
    prepared: Vec<P>,
}

/// The templates of each program, most recently used first.
pub(super) struct Templates<P>(Bounded<Arc<Program>, Vec<Arc<Template<P>>>>);

impl<P> Default for Templates<P> {
    fn default() -> Self {
        Self(Bounded::new(1024))
    }
}

impl<P> Templates<P> {
    pub fn len(&self) -> usize {
        self.0
            .entries
            .iter()
            .map(|(_, (templates, _))| templates.len())
            .sum()
    }

    fn find(&mut self, program: &Program, sizes: &[isize]) -> Option<(Arc<Template<P>>, Binding)> {
        let (templates, _) = self.0.entries.get_mut(program)?;
        let mut bindings = templates
            .iter()
            .map(|template| template.plan.bind(sizes))
            .enumerate();
        let (position, binding) =
            bindings.find_map(|(position, binding)| Some((position, binding?)))?;
        templates[..=position].rotate_right(1);
        Some((templates[0].clone(), binding))
    }

    fn insert(&mut self, template: Arc<Template<P>>) {
        let program = template.program.clone();
        let mut templates = self.0.remove(&program).unwrap_or_default();
        templates.truncate(CLASSES - 1);
        templates.insert(0, template);
        let instructions = templates.len() * program.instructions().len();
        self.0.insert(program, templates, instructions);
    }
}

/// A program, ready to run on one runtime at one set of sizes.
pub(crate) struct Executable {
    pub plan: Arc<Plan>,
    /// The bytes of each of the plan's buffers.
    pub(super) bytes: SmallVec<u128, 2>,
    /// A `Kernels<B>` of the runtime's back end.
    kernels: Box<dyn Any + Send + Sync>,
    runtime: usize,
    program: Arc<Program>,
    sizes: SmallVec<isize, 8>,
    /// Whether each input is aligned to [`PACK_BYTES`], if the kernels depend on that.
    aligned: SmallVec<bool, 16>,
}

type Kernels<B> = SmallVec<<B as Backend>::Kernel, 1>;

impl Executable {
    /// The bytes of a slot that is not an input.
    pub fn bytes(&self, slot: usize) -> u128 {
        self.bytes[slot - self.plan.inputs]
    }

    /// Whether its inputs can be at these addresses.
    #[inline]
    pub fn accepts(&self, addresses: impl IntoIterator<Item = usize>) -> bool {
        (self.aligned.iter().zip(addresses))
            .all(|(&aligned, address)| aligned == address.is_multiple_of(PACK_BYTES))
    }

    #[inline]
    pub(super) fn kernels<B: Backend>(&self, runtime: &Runtime<B>) -> &[B::Kernel] {
        let kernels = self.kernels.downcast_ref::<Kernels<B>>();
        (kernels.filter(|_| self.runtime == *runtime.id)).expect("it was compiled by this runtime")
    }
}

/// A thread's recent executables, by a hash of what they were compiled for.
pub(crate) struct Recent(Bounded<u64, Executable>);

impl Default for Recent {
    fn default() -> Self {
        Self(Bounded::new(256))
    }
}

impl<B: Backend> Runtime<B> {
    pub fn target(&self) -> Target {
        Target { bins: B::BINS }
    }

    /// The executable of a program, from `recent` if it is there.
    #[inline]
    pub fn lookup<'a>(
        &self,
        recent: &'a mut Recent,
        program: &Program,
        arguments: &Arguments,
    ) -> Result<&'a Executable> {
        let mut hasher = FxHasher::with_seed(*self.id);
        program.hash(&mut hasher);
        arguments
            .sizes
            .iter()
            .for_each(|size| size.hash(&mut hasher));
        for address in arguments.addresses.iter().filter(|_| !B::IS_HOST) {
            address.is_multiple_of(PACK_BYTES).hash(&mut hasher);
        }
        let hash = hasher.finish();
        let is_known = recent.0.entries.get(&hash).is_some_and(|(known, _)| {
            known.runtime == *self.id
                && *known.program == *program
                && known.sizes.iter().eq(&arguments.sizes)
                && known.accepts(arguments.addresses.iter().copied())
        });
        if !is_known {
            let executable = self.compile(program, &arguments.sizes, &arguments.addresses)?;
            recent
                .0
                .insert(hash, executable, program.instructions().len());
        }
        let (_, (newest, _)) = recent.0.entries.peek_mru().expect("it has just been used");
        Ok(newest)
    }

    /// The executable of a program for some sizes, with its inputs aligned as these addresses are.
    #[inline(never)]
    pub fn compile(
        &self,
        program: &Program,
        sizes: &[isize],
        addresses: &[usize],
    ) -> Result<Executable> {
        let found = self.templates.lock().find(program, sizes);
        let (template, binding) = found.unwrap_or_else(|| self.plan(program, sizes));
        self.bind(&template, &binding, sizes, addresses)
    }

    /// An executable with the same plan as another, and so the same slots, for other addresses.
    pub fn realign(&self, executable: &Executable, addresses: &[usize]) -> Result<Executable> {
        let (plan, sizes) = (executable.plan.clone(), &executable.sizes);
        let (template, binding) = self.prepare(executable.program.clone(), plan, sizes);
        self.bind(&template, &binding, sizes, addresses)
    }

    fn bind(
        &self,
        template: &Template<B::Prepared>,
        binding: &Binding,
        sizes: &[isize],
        addresses: &[usize],
    ) -> Result<Executable> {
        let plan = template.plan.clone();
        let aligned = addresses[..plan.inputs].iter().filter(|_| !B::IS_HOST);
        let aligned: SmallVec<bool, 16> = aligned
            .map(|address| address.is_multiple_of(PACK_BYTES))
            .collect();
        let is_aligned = |slot: usize| aligned.get(slot).is_none_or(|&aligned| aligned);
        let mut kernels = Box::new(Kernels::<B>::with_capacity(plan.stages.len()));
        for (stage, prepared) in plan.stages.iter().zip(&template.prepared) {
            kernels.push(
                self.backend
                    .compile(prepared, stage.step(binding), &is_aligned)?,
            );
        }
        Ok(Executable {
            bytes: plan
                .buffers
                .iter()
                .map(|buffer| buffer.bytes(binding))
                .collect(),
            plan,
            kernels,
            runtime: *self.id,
            program: template.program.clone(),
            sizes: sizes.into(),
            aligned,
        })
    }

    #[cold]
    fn plan(&self, program: &Program, sizes: &[isize]) -> (Arc<Template<B::Prepared>>, Binding) {
        let plan = Plan::new(program, sizes, self.target());
        let (template, binding) = self.prepare(Arc::new(program.clone()), Arc::new(plan), sizes);
        let template = Arc::new(template);
        self.templates.lock().insert(template.clone());
        (template, binding)
    }

    /// The template of a plan, and its binding to sizes that it is known to suit.
    fn prepare(
        &self,
        program: Arc<Program>,
        plan: Arc<Plan>,
        sizes: &[isize],
    ) -> (Template<B::Prepared>, Binding) {
        let binding = plan.bind(sizes).expect("the plan suits the sizes");
        let prepared = (plan.stages.iter())
            .map(|stage| self.backend.prepare(&stage.step(&binding)))
            .collect();
        (
            Template {
                program,
                plan,
                prepared,
            },
            binding,
        )
    }
}

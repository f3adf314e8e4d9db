//! Code for AVX2 and AVX-512.
//!
//! `trace` runs each scalar function on `symbols`, to make a `graph`. `lower` chooses instructions
//! for that, `section` gives them registers, and `function` puts the loops around them.

mod assembler;
mod function;
mod graph;
mod lower;
mod section;
mod square;
mod sum;
mod symbols;
mod trace;

use super::{Output, Recipe, Value};
use evenkeel_ir::Function;
use evenkeel_simd::map::Operands;
use evenkeel_simd::{Bases, x86_vector_bytes};
use foldhash::HashMap;
use graph::{Graph, Operation};
use lru::LruCache;
use memmap2::{Mmap, MmapMut};
use parking_lot::Mutex;
use std::mem::MaybeUninit;
use std::num::NonZero;
use std::sync::{Arc, LazyLock};

/// The most loops that are kept for later plans.
const KEPT: NonZero<usize> = NonZero::new(512).unwrap();

type Entry = unsafe extern "sysv64" fn(&Operands, Bases, MaybeUninit<*mut f32>);

/// A compiled loop.
#[derive(Clone)]
pub(crate) struct Code {
    entry: Entry,
    spill_bytes: usize,
    _pages: Arc<Mmap>,
}

impl Code {
    /// The bytes that it needs at the place after its inputs.
    pub fn spill_bytes(&self) -> usize {
        self.spill_bytes
    }

    /// # Safety
    /// The contract of a `map::Loop`, with inputs in the recipe's roles, a width that gives the
    /// recipe's `Row` unless it transposes, and room to spill. If it streams, the contract of `memory::stream` too.
    #[inline(always)]
    pub unsafe fn run(&self, operands: &Operands, bases: Bases) {
        // SAFETY: the caller's promise, and `self` keeps the pages mapped.
        unsafe { (self.entry)(operands, bases, MaybeUninit::uninit()) }
    }

    /// # Safety
    /// As for [`run`](Self::run), with room for the sum of each row. Only this runs a loop that sums.
    #[inline(always)]
    pub unsafe fn run_summing(&self, operands: &Operands, bases: Bases, sums: *mut f32) {
        // SAFETY: as in `run`.
        unsafe { (self.entry)(operands, bases, MaybeUninit::new(sums)) }
    }
}

fn is_avx512() -> bool {
    x86_vector_bytes() == Some(64)
}

/// The lanes of a loop whose widest value has so many bytes.
pub(crate) fn lanes(widest: usize) -> usize {
    x86_vector_bytes().map_or(1, |bytes| bytes / widest.max(4))
}

/// Whether a recipe can have this function.
pub(crate) fn supports(function: Function) -> bool {
    x86_vector_bytes().is_some() && traced(function).is_some()
}

fn traced(function: Function) -> Option<Arc<trace::Trace>> {
    type Traces = HashMap<Function, Option<Arc<trace::Trace>>>;
    static TRACES: LazyLock<Mutex<Traces>> = LazyLock::new(Mutex::default);
    let trace = || trace::of(function).filter(|trace| trace.graph.nodes().all(lower::supports));
    (TRACES.lock().entry(function))
        .or_insert_with(|| trace().map(Arc::new))
        .clone()
}

/// `None` if the system refuses memory that can be executed, or if a loop that sums or
/// transposes would have too few lanes or registers.
pub(crate) fn compile(recipe: &Recipe) -> Option<Code> {
    static CACHE: LazyLock<Mutex<LruCache<Recipe, Code>>> =
        LazyLock::new(|| Mutex::new(LruCache::new(KEPT)));
    let sums = matches!(recipe.output, Output::Summed { .. });
    if sums && recipe.row.lanes != sum::LANES {
        return None;
    }
    if let Some(code) = CACHE.lock().get(recipe) {
        return Some(code.clone());
    }
    let (mut graph, mut ids) = (Graph::default(), Vec::new());
    for (value, dtype) in &recipe.values {
        ids.push(match value {
            &Value::Input(input) => graph.add(Operation::Input(input), *dtype, &[]),
            &Value::Constant(bits) => graph.constant(bits, *dtype),
            Value::Apply(function, args) => {
                let args: Vec<_> = args.iter().map(|&arg| ids[arg]).collect();
                traced(*function)?.inline(&mut graph, &args)
            }
        });
    }
    let body = lower::Body::new(recipe, &graph, *ids.last()?);
    let image = function::assemble(recipe, &body)?;
    let mut pages = MmapMut::map_anon(image.bytes.len()).ok()?;
    pages.copy_from_slice(&image.bytes);
    let pages = pages.make_exec().ok()?;
    let code = Code {
        // SAFETY: `assemble` put a function of this type there.
        entry: unsafe { std::mem::transmute::<*const u8, Entry>(pages[image.entry..].as_ptr()) },
        spill_bytes: image.spill_bytes,
        _pages: Arc::new(pages),
    };
    CACHE.lock().put(recipe.clone(), code.clone());
    Some(code)
}

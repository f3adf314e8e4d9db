//! Takes a loop's key through tracing and the back end, and caches the traces and the code.
//!
//! A cache whose lock is held is bypassed, not waited for: in a forked child its holder is gone.

use super::code::{self, Code};
use super::graph::{Graph, Operation};
use super::trace::{self, Trace};
use super::{LoopKey, Value, x86};
use evenkeel_ir::Function;
use evenkeel_simd::x86_vector_bytes;
use lru::LruCache;
use parking_lot::Mutex;
use std::hash::Hash;
use std::num::NonZero;
use std::sync::Arc;

struct Cache<K, V>(Mutex<Option<LruCache<K, V>>>);

impl<K: Hash + Eq + Clone, V: Clone> Cache<K, V> {
    const CAPACITY: NonZero<usize> = NonZero::new(512).unwrap();

    /// The cached value, or else what `make` gives, which is cached unless it is `None`.
    fn get_or_make(&self, key: &K, make: impl FnOnce() -> Option<V>) -> Option<V> {
        let cached = || self.0.try_lock()?.as_mut()?.get(key).cloned();
        cached().or_else(|| {
            let value = make()?;
            if let Some(mut cache) = self.0.try_lock() {
                let cache = cache.get_or_insert_with(|| LruCache::new(Self::CAPACITY));
                cache.put(key.clone(), value.clone());
            }
            Some(value)
        })
    }
}

/// The bytes of a vector, if code is generated in this process.
fn vector_bytes() -> Option<usize> {
    x86_vector_bytes().filter(|_| code::is_allowed())
}

/// The lanes of a loop whose widest value has so many bytes.
pub(crate) fn lanes(widest: usize) -> usize {
    vector_bytes().map_or(1, |bytes| bytes / widest.max(4))
}

/// Whether a loop can have this function. None can once executable memory has been refused.
pub(crate) fn supports(function: Function) -> bool {
    vector_bytes().is_some() && traced(function).is_some()
}

fn traced(function: Function) -> Option<Arc<Trace>> {
    static TRACES: Cache<Function, Option<Arc<Trace>>> = Cache(Mutex::new(None));
    let trace = || trace::of(function).filter(|trace| trace.graph.nodes().all(x86::supports));
    TRACES.get_or_make(&function, || Some(trace().map(Arc::new)))?
}

/// `None` if the system refuses executable memory, or if a loop that sums or transposes would have
/// too few lanes or registers.
pub(crate) fn compile(key: &LoopKey) -> Option<Code> {
    static LOOPS: Cache<LoopKey, Code> = Cache(Mutex::new(None));
    vector_bytes()?;
    LOOPS.get_or_make(key, || {
        let (mut graph, mut ids) = (Graph::default(), Vec::new());
        for (value, dtype) in &key.values {
            ids.push(match value {
                &Value::Input(input) => graph.add(Operation::Input(input), *dtype, &[]),
                &Value::Constant(bits) => graph.constant(bits, *dtype),
                Value::Apply(function, args) => {
                    let args: Vec<_> = args.iter().map(|&arg| ids[arg]).collect();
                    traced(*function)?.inline(&mut graph, &args)
                }
            });
        }
        Code::load(&x86::assemble(key, &graph, *ids.last()?)?)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use evenkeel_ir::DType;
    use evenkeel_kernels::{operations, with_class};
    use evenkeel_simd::map::is_generated;

    /// A function that is wrongly taken to be generated would run a slower loop, unnoticed.
    #[test]
    fn every_function_with_only_a_fallback_loop_is_traced() {
        let mut functions = Vec::new();
        macro_rules! push {
            ($name:ident; $($variant:ident $type:ty),*) => {
                functions.extend([$(Function::Listed(evenkeel_ir::Op::$name, DType::$variant)),*]);
            };
        }
        macro_rules! push_all {
            ($($(#[$doc:meta])* $kind:ident $name:ident $operands:tt: $class:ident -> $output:ident, $cost:literal;)*) => {
                $(with_class!($class, push!($name));)*
            };
        }
        operations!(push_all);
        for &from in DType::ALL {
            functions.push(Function::Select(from));
            functions.extend(DType::ALL.iter().map(|&to| Function::Cast(from, to)));
        }
        functions.retain(|&function| is_generated(function) && trace::of(function).is_none());
        assert_eq!(functions, []);
    }
}

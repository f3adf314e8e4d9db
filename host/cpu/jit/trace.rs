//! Finds the graph of a scalar function by running it.
//!
//! A comparison must give a `bool`, so the function runs once for each path through its branch
//! conditions. Two paths that differ in one condition are merged, with a select only where their
//! graphs differ.

use super::graph::{Graph, Id, Operation};
use super::symbols::{Lane, RECORD, Record, Symbol, with_record};
use evenkeel_ir::DType::{self, Bf16, Bool, F16, F32, F64, I32, I64, U8, U32};
use evenkeel_ir::{Function, Op};
use evenkeel_kernels::real::Real;
use evenkeel_kernels::scalar;
use foldhash::HashMap;

/// The most comparisons in a function that is traced.
const CONDITIONS: usize = 6;

/// A function of [`Operation::Input`]s.
pub(super) struct Trace {
    pub graph: Graph,
    result: Id,
}

impl Trace {
    /// Adds the function of `args` to another graph.
    pub fn inline(&self, into: &mut Graph, args: &[Id]) -> Id {
        self.copy(self.result, into, args, &mut HashMap::default())
    }

    fn copy(&self, id: Id, into: &mut Graph, args: &[Id], copies: &mut HashMap<Id, Id>) -> Id {
        let node = &self.graph[id];
        if let Operation::Input(input) = node.operation {
            return args[input];
        }
        if let Some(&copy) = copies.get(&id) {
            return copy;
        }
        let below: Vec<Id> = (node.args.iter())
            .map(|&arg| self.copy(arg, into, args, copies))
            .collect();
        let copy = into.simplified(node.operation, node.dtype, &below);
        copies.insert(id, copy);
        copy
    }
}

/// `None` if the trace declines, which leaves the function to its precompiled loop.
pub(super) fn of(function: Function) -> Option<Trace> {
    record(&|| run(function))
}

fn record(run: &dyn Fn() -> Option<Id>) -> Option<Trace> {
    RECORD.with_borrow_mut(|record| **record = Some(Record::default()));
    let result = explore(run, 0, 0);
    let Record {
        graph, declined, ..
    } = RECORD.with_borrow_mut(|record| record.take())?;
    Some(Trace {
        graph,
        result: result.filter(|_| !declined)?,
    })
}

/// The result, given the outcomes of the first `known` conditions.
fn explore(run: &dyn Fn() -> Option<Id>, path: u64, known: usize) -> Option<Id> {
    with_record(|record| (record.path, record.conditions) = (path, Vec::new()));
    let result = run()?;
    let conditions = with_record(|record| std::mem::take(&mut record.conditions));
    let Some(&condition) = conditions.get(known) else {
        return Some(result);
    };
    if conditions.len() > CONDITIONS {
        return None;
    }
    let yes = explore(run, path | 1 << known, known + 1)?;
    let no = explore(run, path, known + 1)?;
    Some(with_record(|record| {
        merge(
            &mut record.graph,
            condition,
            (yes, no),
            &mut HashMap::default(),
        )
    }))
}

/// `select(condition, yes, no)`, sunk through all that the two have in common.
fn merge(graph: &mut Graph, condition: Id, pair: (Id, Id), done: &mut HashMap<(Id, Id), Id>) -> Id {
    if pair.0 == pair.1 {
        return pair.0;
    }
    if let Some(&merged) = done.get(&pair) {
        return merged;
    }
    let (yes, no) = (graph[pair.0].clone(), graph[pair.1].clone());
    let alike = (yes.operation, yes.dtype) == (no.operation, no.dtype) && !yes.args.is_empty();
    let merged = if alike {
        let args: Vec<Id> = (yes.args.into_iter().zip(no.args))
            .map(|pair| merge(graph, condition, pair, done))
            .collect();
        graph.add(yes.operation, yes.dtype, &args)
    } else {
        graph.add(
            Operation::Select,
            yes.result(),
            &[condition, pair.0, pair.1],
        )
    };
    done.insert(pair, merged);
    merged
}

fn input<T: Lane>(position: usize) -> Symbol<T> {
    Symbol::of(Operation::Input(position), [])
}

/// What a scalar function returns.
trait Outcome {
    fn node(self) -> Id;
}

impl Outcome for bool {
    fn node(self) -> Id {
        Symbol::Known(self).id()
    }
}

impl<T: Lane> Outcome for Symbol<T> {
    fn node(self) -> Id {
        self.id()
    }
}

/// `$body`, with `$T` the lane of `$dtype`, if that is in the class. The trace declines any type
/// that is not named here, so a back end never meets a new one.
macro_rules! by_lane {
    (Float, $($rest:tt)*) => { by_lane!([F32 f32, F64 f64] $($rest)*) };
    (Number, $($rest:tt)*) => { by_lane!([F32 f32, F64 f64, I32 i32, I64 i64, U32 u32] $($rest)*) };
    (Bits, $($rest:tt)*) => { by_lane!([I32 i32, I64 i64, U32 u32, Bool bool] $($rest)*) };
    (Element, $($rest:tt)*) => {
        by_lane!([F32 f32, F64 f64, I32 i32, I64 i64, U32 u32, Bool bool] $($rest)*)
    };
    (Integer, $($rest:tt)*) => { None };
    ([$($variant:ident $type:ty),*] $dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            $($variant => {
                type $T = $type;
                Some($body)
            })*
            _ => None,
        }
    };
}

macro_rules! define_listed {
    ($($(#[$doc:meta])* $kind:ident $name:ident($($operand:ident),*): $class:ident -> $output:ident, $cost:literal;)*) => {
        fn listed(op: Op, dtype: DType) -> Option<Id> {
            // Each is a function of its own. Unoptimised, they would share one huge stack frame.
            let trace = match op {
                $(Op::$name => by_lane!($class, dtype, T => (|| {
                    let [$($operand),*] = std::array::from_fn(input::<T>);
                    scalar::$name($($operand),*).node()
                }) as fn() -> Id)),*
            };
            Some(trace?())
        }
    };
}
evenkeel_kernels::operations!(define_listed);

fn run(function: Function) -> Option<Id> {
    match function {
        Function::Listed(op, U8) => {
            let wide = listed(op, I32)?;
            let is_mask = with_record(|record| record.graph[wide].result() == Bool);
            Some(if is_mask { wide } else { low_byte(wide) })
        }
        Function::Listed(op, dtype) => listed(op, dtype),
        Function::Select(F16) | Function::Uniform(_) | Function::Normal(_) => None,
        Function::Select(dtype) => by_lane!(Element, held_as(dtype), T => {
            let args = [input::<bool>(0).id(), input::<T>(1).id(), input::<T>(2).id()];
            Symbol::<T>::of(Operation::Select, args).id()
        }),
        Function::Cast(from, to) => cast(from, to),
    }
}

fn held_as(dtype: DType) -> DType {
    if matches!(dtype, U8 | Bf16) {
        U32
    } else {
        dtype
    }
}

fn low_byte(id: Id) -> Id {
    (Symbol::Node(id) & Symbol::Known(0xffu32)).id()
}

/// The casts that take an instruction or a few.
fn cast(from: DType, to: DType) -> Option<Id> {
    let x = with_record(|record| record.graph.add(Operation::Input(0), from, &[]));
    let bits = Symbol::<u32>::Node(x);
    let convert = |from| with_record(|record| record.graph.add(Operation::Convert(from), to, &[x]));
    Some(match (from, to) {
        (F16 | Bf16, Bool) => return None,
        (_, Bool) => {
            by_lane!(Number, held_as(from), T => (input::<T>(0) != Symbol::default()).node())?
        }
        (I32 | U32 | U8, I32 | U32) => x,
        (I32 | U32, U8) => low_byte(x),
        (Bool, U8) => Symbol::<u32>::of(
            Operation::Select,
            [x, Symbol::Known(1u32).id(), Symbol::Known(0u32).id()],
        )
        .id(),
        (I32 | U8, F32 | F64 | I64) => convert(I32),
        (F32, F64 | F16) | (F64 | F16, F32) | (U32, I64) => convert(from),
        (Bf16, F32) => (bits << 16).id(),
        (F32, Bf16) => {
            let rounded = bits + Symbol::Known(0x7fff) + (bits >> 16 & Symbol::Known(1));
            let nan = Symbol::Known(f32::NAN.to_bits());
            (scalar::select(input::<f32>(0).is_nan(), nan, rounded) >> 16).id()
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_that_leaves_its_type_is_declined() {
        let through_f64 = || Some(Symbol::<f32>::from_f64(input::<f32>(0).to_f64()).id());
        assert!(record(&through_f64).is_none());
        assert!(record(&|| Some(input::<f32>(0).sqrt().id())).is_some());
    }
}

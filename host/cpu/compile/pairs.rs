//! Chooses the loops of an element-wise instruction, which may take in those that feed it.

use crate::plan::{Action, Instruction};
use evenkeel_kernels::DType::{Bf16, F16, F32};
use evenkeel_kernels::Function::{self, Cast, Listed, Select};
use evenkeel_kernels::simd::map::{self, Loops};

fn function(instruction: &Instruction) -> Option<Function> {
    if let Action::Apply(function) = instruction.action {
        Some(function)
    } else {
        None
    }
}

/// The loops, and the instructions that they read. `is_computed` says which have a value already.
pub(super) fn loops(
    code: &[Instruction],
    index: usize,
    is_computed: impl Fn(usize) -> bool,
) -> (Loops, Vec<usize>) {
    let Instruction {
        args,
        dtype,
        varies,
        ..
    } = &code[index];
    let Some(outer) = function(&code[index]) else {
        return (map::bound(), args.to_vec());
    };
    let inner = &code[args[0]];
    let joined = |loops| (loops, [&inner.args, &args[1..]].concat());
    let widened =
        |&arg: &usize| (function(&code[arg]) == Some(Cast(F16, F32))).then(|| code[arg].args[0]);
    let shared = match (
        outer,
        function(inner).filter(|_| inner.varies == *varies && !is_computed(args[0])),
    ) {
        (Select(_), Some(compare)) => map::compare_and_select(compare, dtype.size()).map(joined),
        (Cast(half @ (F16 | Bf16), F32), Some(Cast(F32, _))) => Some(joined(map::round_to(half))),
        (Cast(F32, F16), Some(Listed(op, F32))) => {
            map::on_halves(op).zip(inner.args.iter().map(widened).collect())
        }
        _ => None,
    };
    shared.unwrap_or_else(|| (map::of(outer), args.to_vec()))
}

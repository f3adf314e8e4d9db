//! Chooses the loops of an instruction, which may take in those that feed it.

use crate::plan::{Action, Instruction};
use evenkeel_kernels::DType::{Bf16, F16, F32, F64};
use evenkeel_kernels::Function::{self, Cast, Listed, Select};
use evenkeel_kernels::Op;
use evenkeel_kernels::simd::map::{self, Loops};
use evenkeel_kernels::simd::{indexed, pairs};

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
    let commutes = matches!(outer, Listed(Op::add | Op::mul, _));
    let joined = |at: usize| {
        let inner = &code[args[at]];
        let first =
            function(inner).filter(|_| inner.varies == *varies && !is_computed(args[at]))?;
        let others = args
            .iter()
            .enumerate()
            .filter(|other| other.0 != at)
            .map(|other| other.1);
        let mut inputs: Vec<usize> = inner.args.iter().chain(others).copied().collect();
        // The loops take a single value second.
        if matches!(first, Listed(Op::add | Op::mul, _)) && code[inputs[0]].varies != *varies {
            inputs.swap(0, 1);
        }
        let loops = match (first, outer) {
            (_, Select(_)) => pairs::compare_and_select(first, dtype.size())?,
            (Listed(first, F32 | F64), Listed(outer, dtype @ (F32 | F64))) => {
                pairs::arithmetic(first, outer, dtype)?
            }
            (Cast(F32, _), Cast(half @ (F16 | Bf16), F32)) => pairs::round_to(half),
            (Listed(op, F32), Cast(F32, F16)) => {
                let widened = |&arg: &usize| {
                    (function(&code[arg]) == Some(Cast(F16, F32))).then(|| code[arg].args[0])
                };
                inputs = inputs.iter().map(widened).collect::<Option<_>>()?;
                pairs::on_halves(op)?
            }
            _ => return None,
        };
        Some((loops, inputs))
    };
    let shared = (0..=usize::from(commutes)).find_map(joined);
    shared.unwrap_or_else(|| (map::of(outer), args.to_vec()))
}

/// The loop of a scatter, and the instruction that it reads its values from.
pub(super) fn scatter(code: &[Instruction], sink: &Instruction) -> (indexed::Loop, usize) {
    let wide = sink.args[1];
    let narrow = matches!(function(&code[wide]), Some(Cast(..))).then(|| code[wide].args[0]);
    let with_loop = |values: usize| {
        Some((
            indexed::scatter_add(code[values].dtype, sink.dtype)?,
            values,
        ))
    };
    (narrow.into_iter().chain([wide]))
        .find_map(with_loop)
        .expect("a scatter adds `f64` or `i64`")
}

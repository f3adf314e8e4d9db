//! Runs a graph step by step and fused, and compares both with the reference.

use std::hash::{DefaultHasher, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};

use evenkeel::{Device, Error};

use super::allowed::Allowed::{Anything, Exactly};
use super::data::Rng;
use super::library::{self, Erased};
use super::op::{Map, Op, Reduce};
use super::reference::{self, Known};
use super::shrink::shrink;
use super::term::{Listing, Term, describe, substitute};
use super::value::{Dtype, Value};

/// What was seen of a graph's fused results.
#[derive(Default)]
pub struct Tally {
    /// The elements that had to be exact or within a bound.
    pub bounded: usize,
    /// The elements about which nothing is promised, such as a comparison of two near sums.
    pub free: usize,
    /// A hash of the bits that must be the same on every run.
    pub digest: u64,
}

/// Panics unless `term` keeps every promise on `device`.
#[track_caller]
pub fn check(device: &Device, term: &Term) {
    check_together(device, std::slice::from_ref(term));
}

/// As [`check`], for terms evaluated in one call.
#[track_caller]
pub fn check_together(device: &Device, outputs: &[Term]) {
    if let Err(report) = verify(device, outputs) {
        panic!("{report}");
    }
}

/// Checks a graph. A failure is reported with the smallest part of the graph that still fails.
pub fn verify(device: &Device, outputs: &[Term]) -> Result<Tally, String> {
    let attempt = |outputs: &[Term]| {
        catch_unwind(AssertUnwindSafe(|| run(device, outputs)))
            .unwrap_or_else(|_| Err("panicked".into()))
    };
    attempt(outputs).map_err(|fault| {
        let small = shrink(outputs, |outputs| attempt(outputs).is_err(), values_of);
        match attempt(&small) {
            Err(fault) => format!("on {device}: {fault}\n{}", describe(&small)),
            Ok(_) => format!(
                "on {device}, not on every run: {fault}\n{}",
                describe(outputs)
            ),
        }
    })
}

/// Spoils one index of one gather or scatter, if the graph has any, and checks that evaluation
/// fails, however little of the gather the outputs use.
pub fn verify_bad_index(device: &Device, outputs: &[Term], rng: &mut Rng) -> Result<(), String> {
    let mut indexed = Listing::of(outputs).0;
    indexed.retain(|term| {
        matches!(
            term.op,
            Op::Take(_) | Op::TakeAlongAxis(_) | Op::ScatterAdd(_)
        ) && term.operands[1].size() > 0
    });
    if indexed.is_empty() {
        return Ok(());
    }
    let sound = rng.pick(&indexed);
    let (mut values, bad) = (
        vec![Value::Int(0); sound.operands[1].size()],
        rng.pick(&[-1, 1 << 32]),
    );
    let at = rng.below(values.len());
    values[at] = Value::Int(bad);
    let indices = Term::input(Dtype::I64, values, &sound.operands[1].shape);
    let others: Vec<_> = [&indices].into_iter().chain(&sound.operands[2..]).collect();
    let spoiled = substitute(
        outputs,
        &sound,
        &sound.operands[0].with(sound.op.clone(), &others),
    );
    let outcome = match fused(device, &Listing::of(&spoiled), &spoiled) {
        Ok(_) => "no error".into(),
        Err(error) => match error.downcast_ref() {
            Some(&Error::Index { index, .. }) if index == bad.into() => return Ok(()),
            _ => error.to_string(),
        },
    };
    Err(format!(
        "on {device}: index {bad} at {at} gave {outcome}\n{}",
        describe(&spoiled)
    ))
}

fn values_of(term: &Term) -> Option<Vec<Value>> {
    let listing = Listing::of(std::slice::from_ref(term));
    let steps = catch_unwind(AssertUnwindSafe(|| step_by_step(&Device::cpu(), &listing)));
    Some(plain(&steps.ok()?.ok()?.pop()?))
}

fn plain(known: &[Known]) -> Vec<Value> {
    known.iter().map(|item| item.value).collect()
}

fn run(device: &Device, outputs: &[Term]) -> Result<Tally, String> {
    let listing = Listing::of(outputs);
    let steps = step_by_step(device, &listing)?;
    let results = fused(device, &listing, outputs).map_err(|fault| format!("fused: {fault}"))?;

    check_reductions_have_one_value(device, &listing, outputs, &results)?;

    let any_order = |term: &Term| matches!(term.op, Op::ScatterAdd(_)) && term.dtype.is_float();
    let repeatable = !listing.0.iter().any(any_order);
    let (mut tally, mut hasher) = (Tally::default(), DefaultHasher::new());
    for (node, values) in listing.positions(outputs).into_iter().zip(results) {
        for (at, (value, known)) in values.into_iter().zip(&steps[node]).enumerate() {
            if !known.fused.admits(value) {
                let (step, allowed) = (known.value, known.fused);
                return Err(format!(
                    "fused, element {at} of t{node} is {value:?}, not {allowed:?} \
                     (step by step it is {step:?})"
                ));
            }
            match known.fused {
                Anything => tally.free += 1,
                _ => tally.bounded += 1,
            }
            if repeatable {
                hasher.write_u64(value.bits());
            }
        }
    }
    Ok(Tally {
        digest: hasher.finish(),
        ..tally
    })
}

/// The reference has to allow a sum any order, and so promises little about what is computed from
/// one. These checks need no tolerance: a reduction has one value, wherever it is used.
fn check_reductions_have_one_value(
    device: &Device,
    listing: &Listing,
    outputs: &[Term],
    results: &[Vec<Value>],
) -> Result<(), String> {
    let is_reduction = |term: &Term| {
        matches!(
            term.op,
            Op::Reduce { .. } | Op::Softmax(_) | Op::LogSoftmax(_)
        )
    };
    let scatters = |term: &Term| matches!(term.op, Op::ScatterAdd(_)) && term.dtype.is_float();
    if !listing.0.iter().any(is_reduction) || listing.0.iter().any(scatters) {
        return Ok(());
    }
    let first = evaluate(device, listing, outputs, is_reduction)
        .map_err(|fault| format!("reductions first: {fault}"))?;
    for ((output, fused), first) in outputs.iter().zip(results).zip(first) {
        if let Some(at) = (0..fused.len()).find(|&at| fused[at].bits() != first[at].bits()) {
            let (node, fused, first) = (listing.position(output), fused[at], first[at]);
            return Err(format!(
                "element {at} of t{node} is {fused:?}, but {first:?} if each reduction is evaluated first"
            ));
        }
    }
    let is_checked = |term: &&Term| is_reduction(term) && term.dtype.is_float() && term.size() > 1;
    let Some(m) = listing.0.iter().find(is_checked) else {
        return Ok(());
    };
    let axes: Vec<isize> = (0..m.rank() as isize).collect();
    let any = |mask: Term| mask.reduce(Reduce::Any, &axes);
    let has_greatest = any(m.map(Map::Equal, &[&m.reduce(Reduce::Max, &axes)]));
    let above_least = m.map(Map::Sub, &[&m.reduce(Reduce::Min, &axes)]);
    let is_negative = any(above_least.map(Map::Less, &[&Term::scalar(m.dtype, m.dtype.of(0.0))]));
    let holds = (has_greatest.map(Map::Or, &[&any(m.map(Map::IsNan, &[]))]))
        .map(Map::And, &[&is_negative.map(Map::Not, &[])]);
    let beside = [holds, outputs[0].clone()];
    match fused(device, &Listing::of(&beside), &beside) {
        Ok(values) if values[0][0].is_true() => Ok(()),
        Ok(_) => Err(format!(
            "t{} is outside its own extremes",
            listing.position(m)
        )),
        Err(fault) => Err(format!("extremes: {fault}")),
    }
}

fn fused(
    device: &Device,
    listing: &Listing,
    outputs: &[Term],
) -> library::Outcome<Vec<Vec<Value>>> {
    evaluate(device, listing, outputs, |_| false)
}

/// Evaluates a graph in one call, but for the nodes that go `first`, each of which becomes an array.
fn evaluate(
    device: &Device,
    listing: &Listing,
    outputs: &[Term],
    first: impl Fn(&Term) -> bool,
) -> library::Outcome<Vec<Vec<Value>>> {
    let mut built: Vec<Erased> = Vec::new();
    for term in &listing.0 {
        let operands: Vec<_> = listing
            .positions(&term.operands)
            .iter()
            .map(|&at| &built[at])
            .collect();
        let mut expr = library::build(device, term, &operands)?;
        if first(term) {
            expr = library::build(device, &term.then(Op::Eval), &[&expr])?;
        }
        built.push(expr);
    }
    let wanted: Vec<_> = outputs
        .iter()
        .map(|term| (term, &built[listing.position(term)]))
        .collect();
    library::evaluate(&wanted)
}

/// Runs each node alone on fresh arrays of its operands' values, so that no error carries over.
fn step_by_step(device: &Device, listing: &Listing) -> Result<Vec<Vec<Known>>, String> {
    let mut steps: Vec<Vec<Known>> = Vec::new();
    for (node, term) in listing.0.iter().enumerate() {
        let operands: Vec<_> = listing
            .positions(&term.operands)
            .iter()
            .map(|&at| &steps[at][..])
            .collect();
        let on = |device: &Device| {
            alone(device, term, &operands).map_err(|fault| format!("t{node} alone: {fault}"))
        };
        let values = on(device)?;
        if device.is_cuda() && same_bits_everywhere(&term.op) {
            let on_cpu = on(&Device::cpu())?;
            if let Some(at) = (0..values.len()).find(|&at| values[at].bits() != on_cpu[at].bits()) {
                let (here, there) = (values[at], on_cpu[at]);
                return Err(format!(
                    "element {at} of t{node} is {here:?}, but {there:?} on the CPU"
                ));
            }
        }
        let mut known = Vec::with_capacity(values.len());
        for (at, (value, expected)) in values
            .into_iter()
            .zip(reference::expect(term, &operands))
            .enumerate()
        {
            if !expected.alone.admits(value) {
                let allowed = expected.alone;
                return Err(format!(
                    "alone, element {at} of t{node} is {value:?}, not {allowed:?}"
                ));
            }
            known.push(Known {
                value,
                fused: expected.fused.unwrap_or(Exactly(value)),
            });
        }
        steps.push(known);
    }
    Ok(steps)
}

fn alone(device: &Device, term: &Term, operands: &[&[Known]]) -> library::Outcome<Vec<Value>> {
    let mut arrays = Vec::new();
    for (operand, known) in term.operands.iter().zip(operands) {
        let input = Term::input(operand.dtype, plain(known), &operand.shape);
        arrays.push(library::build(device, &input, &[])?);
    }
    let built = library::build(device, term, &arrays.iter().collect::<Vec<_>>())?;
    Ok(library::evaluate(&[(term, &built)])?.remove(0))
}

fn same_bits_everywhere(op: &Op) -> bool {
    match op {
        Op::Map(map) => !Map::FUNCTIONS.contains(map),
        Op::Cast(_) | Op::Uniform(_) => true,
        _ => false,
    }
}

//! Runs a graph step by step and fused, and compares both with the reference.

use std::hash::{DefaultHasher, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};

use evenkeel::{Device, Error};

use super::allowed::Allowed::{Anything, Exactly};
use super::data::Rng;
use super::library::{self, Erased};
use super::op::{Map, Op};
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

fn fused(
    device: &Device,
    listing: &Listing,
    outputs: &[Term],
) -> library::Outcome<Vec<Vec<Value>>> {
    let mut built: Vec<Erased> = Vec::new();
    for term in &listing.0 {
        let operands: Vec<_> = listing
            .positions(&term.operands)
            .iter()
            .map(|&at| &built[at])
            .collect();
        built.push(library::build(device, term, &operands)?);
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

//! Every element-wise operation on every type.

use evenkeel::Device;

use crate::model::{Dtype, Fill, Map, Op, Rng, Term, Value, check, special_values};

on_each_device!(
    arithmetic_is_exact_on_special_values,
    division_and_root_are_correctly_rounded,
    functions_hold_their_bounds_over_the_whole_range,
    integer_division_and_shifts_never_trap,
    logic_acts_on_every_bit,
    comparisons_handle_nan_and_signedness,
    select_never_mixes_in_the_other_branch,
    casts_saturate_and_round_once,
    every_16_bit_float_survives_a_round_trip,
    scalars_keep_every_bit_on_either_side,
);

/// Operands that hold every combination of special values, then random ones of each kind.
fn operands(dtype: Dtype, arity: usize) -> Vec<Term> {
    let special = special_values(dtype);
    let column = |operand: usize| {
        let run = special.len().pow(operand as u32);
        let combinations = 0..special.len().pow(arity as u32);
        let mut values: Vec<_> = combinations
            .map(|at| special[at / run % special.len()])
            .collect();
        let mut rng = Rng::new(operand as u64);
        for fill in [Fill::Whole, Fill::Smooth, Fill::Wide] {
            values.extend(rng.values(dtype, fill, 1001));
        }
        let len = values.len();
        Term::input(dtype, values, &[len])
    };
    (0..arity).map(column).collect()
}

fn check_group(device: &Device, group: &[Map]) {
    for dtype in Dtype::ALL
        .into_iter()
        .filter(|&dtype| Map::groups(dtype).contains(&group))
    {
        for &map in group {
            let operands = operands(dtype, map.arity());
            check(
                device,
                &operands[0].map(map, &operands[1..].iter().collect::<Vec<_>>()),
            );
        }
    }
}

fn arithmetic_is_exact_on_special_values(device: &Device) {
    check_group(device, Map::ARITHMETIC);
}

fn division_and_root_are_correctly_rounded(device: &Device) {
    check_group(device, Map::FLOAT_ARITHMETIC);
}

fn functions_hold_their_bounds_over_the_whole_range(device: &Device) {
    check_group(device, Map::FUNCTIONS);
    for dtype in Dtype::FLOATS {
        // From past the underflow of `exp` to past its overflow.
        let reach = -dtype.ulp(0.0).ln() + 2.0;
        let values = (-2000..=2000).map(|step| dtype.of(reach * f64::from(step) / 2000.0));
        let x = Term::input(dtype, values.collect(), &[4001]);
        for &map in Map::FUNCTIONS.iter().filter(|map| map.arity() == 1) {
            check(device, &x.map(map, &[]));
        }
        let bases = Rng::new(1).input(dtype, Fill::Smooth, &[4001]);
        check(device, &bases.map(Map::Pow, &[&x]));
    }
}

fn integer_division_and_shifts_never_trap(device: &Device) {
    check_group(device, Map::INTEGER_ARITHMETIC);
}

fn logic_acts_on_every_bit(device: &Device) {
    check_group(device, Map::LOGIC);
}

fn comparisons_handle_nan_and_signedness(device: &Device) {
    check_group(device, Map::COMPARISONS);
}

fn select_never_mixes_in_the_other_branch(device: &Device) {
    for dtype in Dtype::ALL {
        let branches = operands(dtype, 2);
        let mask = Rng::new(9).input(Dtype::Bool, Fill::Whole, &branches[0].shape);
        check(device, &branches[0].with(Op::Where, &[&branches[1], &mask]));
    }
}

/// Values of `from` at and beside the points where a cast changes its answer.
fn cast_boundaries(from: Dtype) -> Vec<Value> {
    let mut values = special_values(from);
    // Just beside a tie of a narrower float, rounding twice gives the wrong neighbour.
    let ties = [Dtype::F32, Dtype::F16, Dtype::Bf16].map(|to| (to, to.ulp(1.0) / 2.0));
    if from.is_float() {
        let mut points = vec![255.0, 256.0, 2f64.powi(31), 2f64.powi(32), 2f64.powi(63)];
        for (to, half) in ties {
            points.extend([
                1.0 + half,
                1.0 + 3.0 * half,
                to.ulp(0.0) / 2.0,
                to.ulp(0.0) * 1.5,
            ]);
            points.push(to.largest() + to.ulp(to.largest()) / 2.0);
        }
        let around = |x: f64| [x - from.ulp(x), x, x + from.ulp(x)];
        let points = points.into_iter().flat_map(around).flat_map(|x| [x, -x]);
        values.extend(points.map(|x| from.of(x)));
    } else {
        for (power, (_, half)) in [12, 25, 30, 31, 54, 62]
            .into_iter()
            .flat_map(|p| ties.map(|tie| (p, tie)))
        {
            let tie = (2f64.powi(power) * (1.0 + half)) as i64;
            let points = [tie - 1, tie, tie + 1].into_iter().flat_map(|i| [i, -i]);
            values.extend(points.map(|i| from.cast(Value::Int(i))));
        }
    }
    values
}

fn casts_saturate_and_round_once(device: &Device) {
    for from in Dtype::ALL {
        let mut values = cast_boundaries(from);
        values.extend(Rng::new(3).values(from, Fill::Wide, 2000));
        let len = values.len();
        let x = Term::input(from, values, &[len]);
        for to in Dtype::ALL {
            check(device, &x.then(Op::Cast(to)));
        }
    }
}

fn every_16_bit_float_survives_a_round_trip(device: &Device) {
    type Decode = fn(u16) -> f64;
    let decoders: [(Dtype, Decode); 2] = [
        (Dtype::F16, |bits| evenkeel::f16::from_bits(bits).to_f64()),
        (Dtype::Bf16, |bits| evenkeel::bf16::from_bits(bits).to_f64()),
    ];
    for (dtype, decode) in decoders {
        let values = (0..=u16::MAX).map(|bits| Value::Float(decode(bits)));
        let x = Term::input(dtype, values.collect(), &[1 << 16]);
        check(device, &x.then(Op::Cast(Dtype::F32)).then(Op::Cast(dtype)));
    }
}

fn scalars_keep_every_bit_on_either_side(device: &Device) {
    for dtype in Dtype::ALL {
        let x = Rng::new(4).input(dtype, Fill::Special, &[37]);
        let map = if dtype == Dtype::Bool {
            Map::Less
        } else {
            Map::Sub
        };
        for value in special_values(dtype) {
            let scalar = Term::scalar(dtype, value);
            check(device, &x.map(map, &[&scalar]));
            check(device, &scalar.map(map, &[&x]));
        }
    }
}

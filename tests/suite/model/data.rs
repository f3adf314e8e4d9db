//! Seeded inputs, and the values on which each type's arithmetic goes wrong.

use super::term::Term;
use super::value::{Dtype, Value, power_of_two};

/// A seeded source of numbers, choices and inputs.
pub struct Rng(fastrand::Rng);

/// The kind of values that an input holds.
#[derive(Clone, Copy)]
pub enum Fill {
    /// Small whole numbers, with many ties and zeros.
    Whole,
    /// Moderate values that use every bit of a float's fraction.
    Smooth,
    /// Smooth values with about two special ones among them.
    Sprinkled,
    /// Special values and smooth ones, half and half.
    Special,
    /// Values of every magnitude.
    Wide,
}

impl Rng {
    pub fn new(seed: u64) -> Rng {
        Rng(fastrand::Rng::with_seed(seed))
    }

    pub fn bits(&mut self) -> u64 {
        self.0.u64(..)
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0.usize(..limit)
    }

    /// A number from `low` to `high`, both included.
    pub fn between(&mut self, low: isize, high: isize) -> isize {
        self.0.isize(low..=high)
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        self.0.shuffle(items);
    }

    /// A number in [-1, 1).
    pub fn signed_unit(&mut self) -> f64 {
        (self.bits() as i64 >> 10) as f64 * power_of_two(-53)
    }

    pub fn values(&mut self, dtype: Dtype, fill: Fill, count: usize) -> Vec<Value> {
        let special_odds = match fill {
            Fill::Sprinkled => Some(count / 2 + 2),
            Fill::Special => Some(2),
            _ => None,
        };
        let special = special_odds.map(|odds| (odds, special_values(dtype)));
        let value = |_| match (&special, fill) {
            (Some((odds, special)), _) if self.one_in(*odds) => self.pick(special),
            _ if dtype == Dtype::Bool => self.one_in(2).into(),
            (_, Fill::Whole) => dtype.cast(Value::Int(self.between(-3, 4) as i64)),
            (_, Fill::Wide) if dtype.is_float() => {
                let (fraction, top) = dtype.format();
                let power = self.between((2 - top - fraction) as isize, top as isize);
                dtype.of(self.signed_unit() * power_of_two(power as i32))
            }
            (_, Fill::Wide) => dtype.cast(Value::Int(self.bits() as i64 >> self.below(64))),
            _ if dtype.is_float() => dtype.of(self.signed_unit() * 4.0),
            _ => dtype.cast(Value::Int(self.between(-1000, 1000) as i64)),
        };
        (0..count).map(value).collect()
    }

    pub fn input(&mut self, dtype: Dtype, fill: Fill, shape: &[usize]) -> Term {
        Term::input(
            dtype,
            self.values(dtype, fill, shape.iter().product()),
            shape,
        )
    }

    /// An input of whole numbers from `low` to `high`, both included.
    pub fn integers(&mut self, dtype: Dtype, low: isize, high: isize, shape: &[usize]) -> Term {
        let value = |_| dtype.of(self.between(low, high) as f64);
        Term::input(
            dtype,
            (0..shape.iter().product()).map(value).collect(),
            shape,
        )
    }
}

/// The values of `dtype` at which operations change behaviour.
pub fn special_values(dtype: Dtype) -> Vec<Value> {
    if dtype == Dtype::Bool {
        return vec![false.into(), true.into()];
    }
    if dtype.is_float() {
        let (tiny, huge) = (dtype.ulp(0.0), dtype.largest());
        let least_normal = tiny / dtype.ulp(1.0);
        let (overflow, underflow) = (huge.ln(), tiny.ln());
        let sizes = [
            0.0,
            tiny,
            least_normal,
            0.5,
            1.0,
            1.0 + dtype.ulp(1.0),
            2.0,
            2.5,
            3.0,
            20.0,
        ];
        let limits = [
            overflow,
            -underflow,
            256.0,
            2147483648.0,
            huge,
            f64::INFINITY,
        ];
        let signed = sizes.into_iter().chain(limits).flat_map(|x| [x, -x]);
        signed.chain([f64::NAN]).map(|x| dtype.of(x)).collect()
    } else {
        let ((least, most), width) = (dtype.range(), dtype.bits());
        let small = [
            0,
            1,
            -1,
            2,
            -2,
            7,
            -7,
            width - 1,
            width,
            width + 1,
            256,
            (1 << 24) + 1,
        ];
        let limits = [least, least + 1, most / 2 + 1, most - 1, most];
        small
            .into_iter()
            .chain(limits)
            .map(|i| dtype.cast(Value::Int(i)))
            .collect()
    }
}

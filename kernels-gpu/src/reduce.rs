//! The reducers. Each reduces a batch of items to an accumulator, and merges two accumulators.
//!
//! A device decides what a batch is (a GPU thread's registers, part of a row, a few rows of one
//! column) and in what fixed order accumulators merge.

mod variance;

pub use variance::Deviations;

use crate::cast::Cast;
pub use crate::combine::{Combine, Term};
use crate::math::exp_nonpositive;
use crate::real::Real;
use crate::scalar::{add, is_nan, maximum, select};
use crate::{DType, Typed};

/// The most items in a batch whose terms are summed in `f32`.
pub const BATCH: usize = 1024;

/// A batch of items.
pub trait Items<T>: Copy {
    /// Whether many batches share the lanes of a vector, so that a branch would scalarise them.
    const LOCKSTEP: bool = false;

    /// Combines `term(item, position)` over the items, in a tree at most 15 deep for `f32`.
    fn fold<A: Term>(self, how: Combine, term: impl Fn(T, i32) -> A) -> A;

    /// The [`fold`](Self::fold) of the items themselves, by [`Combine::Max`] or [`Combine::Min`].
    #[inline(always)]
    fn extreme(self, how: Combine) -> T
    where
        T: Term,
    {
        self.fold(how, |x, _| x)
    }

    /// The sums of two terms, each as [`fold`](Self::fold) gives it. Items in memory are read once.
    #[inline(always)]
    fn sums<A: Term>(self, terms: impl Fn(T) -> [A; 2]) -> [A; 2] {
        [
            self.fold(
                Combine::Add,
                #[inline(always)]
                |x, _| terms(x)[0],
            ),
            self.fold(
                Combine::Add,
                #[inline(always)]
                |x, _| terms(x)[1],
            ),
        ]
    }

    /// The sum of a term that widens an `f32`, and the sum of its squares, which are exact.
    #[inline(always)]
    fn moments(self, term: impl Fn(T) -> f64) -> [f64; 2] {
        self.sums(
            #[inline(always)]
            |x| {
                let x = term(x);
                [x, x * x]
            },
        )
    }

    /// How many items pass a test.
    #[inline(always)]
    fn count(self, test: impl Fn(T) -> bool) -> u16 {
        self.fold(Combine::Add, |x, _| u16::from(test(x)))
    }
}

/// A reduction of items of type `T`.
pub trait Reducer<T> {
    /// The accumulator.
    type State: Copy;
    /// The result.
    type Output: Typed;
    /// The accumulator of no items.
    const IDENTITY: Self::State;
    /// Whether [`finish`](Self::finish) returns the accumulator itself.
    const STATE_IS_OUTPUT: bool = false;
    /// A way to combine items in `T`, such that reducing the outcome as one item gives the
    /// accumulator of them all, provided that the outcome is finite and is not a zero extreme.
    const COMBINES: Option<Combine> = None;
    /// Whether it overrides [`fast_path`](Self::fast_path).
    const HAS_FAST_PATH: bool = false;

    /// The accumulator of a batch.
    fn summarize(items: impl Items<T>) -> Self::State;

    /// A quicker [`summarize`](Self::summarize), or `None` for items that it is not valid for.
    #[inline(always)]
    fn fast_path(_items: impl Items<T>) -> Option<Self::State> {
        None
    }

    /// The accumulator of the items of both.
    fn merge(a: Self::State, b: Self::State) -> Self::State;

    /// The result, given the accumulator of every item.
    fn finish(state: Self::State) -> Self::Output;

    /// Renumbers any position that the accumulator holds, by an increasing function.
    #[inline(always)]
    fn renumber(state: Self::State, _position: impl Fn(i64) -> i64) -> Self::State {
        state
    }
}

/// The sum: in `f64` for floats, in wrapping `i64` for the rest.
pub struct Sum;

macro_rules! impl_sum {
    ($($type:ty => $wide:ty, |$items:ident| $sum:expr $(, $fast_path:expr)?;)*) => {$(
        impl Reducer<$type> for Sum {
            type State = $wide;
            type Output = $wide;
            const IDENTITY: $wide = 0 as $wide;
            const STATE_IS_OUTPUT: bool = true;
            const COMBINES: Option<Combine> = match <$type>::DTYPE {
                DType::F32 => Some(Combine::Add),
                _ => None,
            };
            const HAS_FAST_PATH: bool = matches!(<$type>::DTYPE, DType::F32);

            #[inline(always)]
            fn summarize($items: impl Items<$type>) -> $wide {
                $sum
            }

            $(#[inline(always)]
            fn fast_path($items: impl Items<$type>) -> Option<$wide> {
                $fast_path
            })?

            #[inline(always)]
            fn merge(a: $wide, b: $wide) -> $wide {
                add(a, b)
            }

            #[inline(always)]
            fn finish(state: $wide) -> $wide {
                state
            }
        }
    )*};
}

impl_sum! {
    f32 => f64, |items| fast_or::<Self, f32, _>(items, #[inline(always)] || sum_as(items)), narrow_sum(items);
    f64 => f64, |items| sum_as(items);
    i32 => i64, |items| sum_as(items);
    i64 => i64, |items| sum_as(items);
    u32 => i64, |items| sum_as(items);
    u8 => i64, |items| sum_as::<_, u32>(items).into();
    bool => i64, |items| items.count(|x| x).into();
}

#[inline(always)]
fn sum_as<T: Cast<A>, A: Term>(items: impl Items<T>) -> A {
    items.fold(Combine::Add, |x, _| x.cast())
}

/// A tree 15 deep and a last rounding err by under 1e-6 in `f32`, so only an overflow needs `f64`.
#[inline(always)]
fn narrow_sum(items: impl Items<f32>) -> Option<f64> {
    let sum: f32 = sum_as(items);
    Real::is_finite(sum).then_some(sum.into())
}

/// A reducer's fast path if a branch is cheap and that is valid, else `slow`.
#[inline(always)]
fn fast_or<R: Reducer<T>, T, I: Items<T>>(items: I, slow: impl Fn() -> R::State) -> R::State {
    if const { R::HAS_FAST_PATH && !I::LOCKSTEP }
        && let Some(state) = R::fast_path(items)
    {
        return state;
    }
    slow()
}

/// The sum of the items that are not NaN, or their mean if `MEAN`.
pub struct Numbers<const MEAN: bool>;

impl<const MEAN: bool> Numbers<MEAN> {
    /// The sum and the count, both taken in `A`.
    #[inline(always)]
    fn totals<T: Term + Cast<A>, A: Term>(items: impl Items<T>) -> [A; 2] {
        items.sums(
            #[inline(always)]
            |x| {
                let count = select(is_nan(x), A::EMPTY_SUM, A::small(MEAN.into()));
                [select(is_nan(x), T::EMPTY_SUM, x).cast(), count]
            },
        )
    }
}

impl<T: Real + Term + Cast<T> + Cast<f64>, const MEAN: bool> Reducer<T> for Numbers<MEAN> {
    /// The sum, and the count if `MEAN`.
    type State = (f64, f64);
    type Output = f64;
    const IDENTITY: (f64, f64) = (0.0, 0.0);
    const HAS_FAST_PATH: bool = !T::IS_DOUBLE;

    #[inline(always)]
    fn summarize(items: impl Items<T>) -> (f64, f64) {
        fast_or::<Self, T, _>(
            items,
            #[inline(always)]
            || Self::totals::<T, f64>(items).into(),
        )
    }

    /// As for [`Sum`].
    #[inline(always)]
    fn fast_path(items: impl Items<T>) -> Option<(f64, f64)> {
        let [sum, count] = Self::totals::<T, T>(items);
        Real::is_finite(sum).then_some((sum.to_f64(), count.to_f64()))
    }

    #[inline(always)]
    fn merge(a: (f64, f64), b: (f64, f64)) -> (f64, f64) {
        (a.0 + b.0, a.1 + b.1)
    }

    #[inline(always)]
    fn finish((sum, count): (f64, f64)) -> f64 {
        if MEAN { sum / count } else { sum }
    }
}

/// The greatest item if `MAX`, else the least. A NaN wins, unless `SKIP_NAN`. -0 is less than 0,
/// so that the order of the items cannot change the result.
pub struct Extreme<const MAX: bool, const SKIP_NAN: bool>;

impl<const MAX: bool, const SKIP_NAN: bool> Extreme<MAX, SKIP_NAN> {
    const HOW: Combine = match (MAX, SKIP_NAN) {
        (true, false) => Combine::Max,
        (false, false) => Combine::Min,
        (true, true) => Combine::NanMax,
        (false, true) => Combine::NanMin,
    };

    /// The `extreme` of float items, with the right sign if it is a zero.
    #[inline(always)]
    fn with_zero_signed<T: Term, I: Items<T>>(extreme: T, items: I) -> T {
        let is_zero = extreme == T::EMPTY_SUM;
        if !I::LOCKSTEP && !is_zero {
            return extreme;
        }
        let how = if MAX { Combine::Max } else { Combine::Min };
        let sign = items.fold(
            how,
            #[inline(always)]
            |x, _| select(SKIP_NAN & is_nan(x), how.identity(), x.sign_bits()),
        );
        let zero = select(sign < 0, T::NEGATIVE_ZERO, T::EMPTY_SUM);
        select(is_zero, zero, extreme)
    }
}

impl<T: Term + Typed, const MAX: bool, const SKIP_NAN: bool> Reducer<T> for Extreme<MAX, SKIP_NAN> {
    type State = T;
    type Output = T;
    const IDENTITY: T = Self::HOW.identity();
    const STATE_IS_OUTPUT: bool = true;
    const COMBINES: Option<Combine> = Some(Self::HOW);

    #[inline(always)]
    fn summarize(items: impl Items<T>) -> T {
        let extreme = if const { SKIP_NAN } {
            items.fold(Self::HOW, |x, _| x)
        } else {
            items.extreme(Self::HOW)
        };
        if const { T::IS_FLOAT } {
            Self::with_zero_signed(extreme, items)
        } else {
            extreme
        }
    }

    #[inline(always)]
    fn merge(a: T, b: T) -> T {
        let a_wins_tie = T::IS_FLOAT & (a == b) & ((a.sign_bits() >= 0) == MAX);
        select(a_wins_tie, a, Self::HOW.apply(a, b))
    }

    #[inline(always)]
    fn finish(state: T) -> T {
        state
    }
}

/// The position of the first NaN, else of the first greatest item if `MAX`, else of the first least.
pub struct Position<const MAX: bool>;

/// The type that [`Sum`] widens to, which holds every `T` exactly.
type Wide<T> = <Sum as Reducer<T>>::Output;

impl<T: Term + Typed + Cast<Wide<T>>, const MAX: bool> Reducer<T> for Position<MAX>
where
    Sum: Reducer<T, Output: Term>,
{
    /// The best item and its position. Fields of one width let a loop over states vectorise.
    type State = (Wide<T>, i64);
    type Output = i64;
    const IDENTITY: Self::State = (Extreme::<MAX, false>::IDENTITY, i64::MAX);

    #[inline(always)]
    fn summarize(items: impl Items<T>) -> Self::State {
        let best = items.extreme(Extreme::<MAX, false>::HOW);
        let candidate = |x, position| select((x == best) | is_nan(x), position, i32::MAX);
        let first = items.fold(Combine::Min, candidate);
        (
            best.cast(),
            select(first == i32::MAX, i64::MAX, first.into()),
        )
    }

    #[inline(always)]
    fn merge(a: Self::State, b: Self::State) -> Self::State {
        let beats = |x: Wide<T>, y| if MAX { x > y } else { x < y } | (is_nan(x) & !is_nan(y));
        let second = beats(b.0, a.0) | (!beats(a.0, b.0) & (b.1 < a.1));
        (select(second, b.0, a.0), select(second, b.1, a.1))
    }

    #[inline(always)]
    fn finish(state: Self::State) -> i64 {
        state.1
    }

    #[inline(always)]
    fn renumber((best, at): Self::State, position: impl Fn(i64) -> i64) -> Self::State {
        (best, select(at == i64::MAX, at, position(at)))
    }
}

/// The sum of `exp(x - max)` less 1, in one pass (online softmax). The greatest item counts 1, even
/// if it is infinite, and leaving that 1 out keeps the low bits of the other terms.
pub struct SumExp;

impl<T: Real + Term + Typed> Reducer<T> for SumExp {
    /// The greatest item, and the sum.
    type State = (f64, f64);
    type Output = f64;
    const IDENTITY: (f64, f64) = (f64::NEG_INFINITY, -1.0);

    #[inline(always)]
    fn summarize(items: impl Items<T>) -> (f64, f64) {
        let max = items.extreme(Combine::Max);
        let [sum, ties] = items.sums(
            #[inline(always)]
            |x| {
                [
                    select(x == max, T::ZERO, exp_nonpositive(x - max)),
                    select(x == max, T::ONE, T::ZERO),
                ]
            },
        );
        (max.to_f64(), sum.to_f64() + (ties - T::ONE).to_f64())
    }

    #[inline(always)]
    fn merge(a: (f64, f64), b: (f64, f64)) -> (f64, f64) {
        let (low, high) = select(a.0 < b.0, (a, b), (b, a));
        let weight = exp_nonpositive(select(a.0 == b.0, 0.0, low.0 - high.0));
        (maximum(a.0, b.0), Real::fma(low.1 + 1.0, weight, high.1))
    }

    #[inline(always)]
    fn finish(state: (f64, f64)) -> f64 {
        state.1
    }
}

/// Calls `$callback!` with each reducer: its name, its type, and the class of its items.
#[macro_export]
#[doc(hidden)]
macro_rules! reducers {
    ($callback:ident) => {
        $callback! {
            Sum: $crate::reduce::Sum, Element;
            NanSum: $crate::reduce::Numbers<false>, Float;
            NanMean: $crate::reduce::Numbers<true>, Float;
            Min: $crate::reduce::Extreme<false, false>, Element;
            Max: $crate::reduce::Extreme<true, false>, Element;
            NanMin: $crate::reduce::Extreme<false, true>, Float;
            NanMax: $crate::reduce::Extreme<true, true>, Float;
            ArgMin: $crate::reduce::Position<false>, Element;
            ArgMax: $crate::reduce::Position<true>, Element;
            SumExp: $crate::reduce::SumExp, Float;
            Deviations: $crate::reduce::Deviations<false>, Float;
            NanDeviations: $crate::reduce::Deviations<true>, Float;
        }
    };
}

//! The scalar function of each element-wise operation.
//!
//! Each is documented at the `evenkeel::Expr` method or operator of the same name. They are free
//! of branches and panics, so that a loop over one vectorises and a GPU warp does not diverge.
#![allow(missing_docs)]

pub use crate::math::{
    exp, exp_nonpositive, expm1, finish_logsumexp, log, log_sigmoid, log1p, logaddexp, pow,
    sigmoid, softplus, tanh, xlogy,
};
use crate::number::{Arithmetic, Ordered, Whole};
use crate::real::Real;
use core::ops::{BitAnd, BitOr, BitXor, Not};

/// Defines public functions that are always inlined into the loop or kernel that calls them.
macro_rules! inlined {
    ($($function:item)*) => {$(
        #[inline(always)]
        $function
    )*};
}

inlined! {
    pub fn select<T>(mask: bool, x: T, y: T) -> T {
        cfg_select! {
            // NVVM would put the hint's operands on the stack.
            feature = "nvvm" => { if mask { x } else { y } }
            _ => { core::hint::select_unpredictable(mask, x, y) }
        }
    }

    pub fn add<T: Arithmetic>(x: T, y: T) -> T { x.plus(y) }
    pub fn sub<T: Arithmetic>(x: T, y: T) -> T { x.minus(y) }
    pub fn mul<T: Arithmetic>(x: T, y: T) -> T { x.times(y) }
    pub fn div<T: Real>(x: T, y: T) -> T { x / y }
    pub fn neg<T: Arithmetic>(x: T) -> T { x.negated() }
    pub fn abs<T: Arithmetic>(x: T) -> T { x.magnitude() }
    pub fn square<T: Arithmetic>(x: T) -> T { x.times(x) }
    pub fn sqrt<T: Real>(x: T) -> T { x.sqrt() }
    pub fn floor<T: Arithmetic>(x: T) -> T { x.rounded_down() }
    pub fn ceil<T: Arithmetic>(x: T) -> T { x.rounded_up() }
    pub fn round<T: Arithmetic>(x: T) -> T { x.rounded() }

    pub fn and<T: BitAnd<Output = T>>(x: T, y: T) -> T { x & y }
    pub fn or<T: BitOr<Output = T>>(x: T, y: T) -> T { x | y }
    pub fn xor<T: BitXor<Output = T>>(x: T, y: T) -> T { x ^ y }
    pub fn not<T: Not<Output = T>>(x: T) -> T { !x }
    pub fn shl<T: Whole>(x: T, count: T) -> T { x.shifted_left(count) }
    pub fn shr<T: Whole>(x: T, count: T) -> T { x.shifted_right(count) }

    pub fn equal<T: Ordered>(x: T, y: T) -> bool { x == y }
    pub fn not_equal<T: Ordered>(x: T, y: T) -> bool { x != y }
    pub fn less<T: Ordered>(x: T, y: T) -> bool { x < y }
    pub fn less_equal<T: Ordered>(x: T, y: T) -> bool { x <= y }
    pub fn greater<T: Ordered>(x: T, y: T) -> bool { x > y }
    pub fn greater_equal<T: Ordered>(x: T, y: T) -> bool { x >= y }
    pub fn is_nan<T: Ordered>(x: T) -> bool { not_equal(x, x) }
    pub fn is_infinite<T: Real>(x: T) -> bool { x.abs() == T::INFINITY }
    pub fn is_finite<T: Real>(x: T) -> bool { x.is_finite() }

    pub fn maximum<T: Ordered>(x: T, y: T) -> T { select(is_nan(x), x, select(x > y, x, y)) }
    pub fn minimum<T: Ordered>(x: T, y: T) -> T { select(is_nan(x), x, select(x < y, x, y)) }
    pub fn clip<T: Ordered>(x: T, low: T, high: T) -> T { minimum(maximum(x, low), high) }

    pub fn safe_div<T: Real>(x: T, divisor: T) -> T { safe_div_or(x, divisor, T::ZERO) }

    pub fn safe_div_or<T: Real>(x: T, divisor: T, fill: T) -> T {
        let zero = divisor == T::ZERO;
        // A zero divisor would send a GPU down the slow path of its division.
        let quotient = x / select(zero & cfg!(target_arch = "nvptx64"), T::ONE, divisor);
        select(zero & !x.is_nan(), fill, quotient)
    }

    pub fn safe_div_trunc<T: Whole>(x: T, divisor: T) -> T { x.quotient_or_zero(divisor) }

    pub fn safe_rem<T: Whole>(x: T, divisor: T) -> T {
        let remainder = x.minus(x.quotient_or_zero(divisor).times(divisor));
        select(divisor == T::default(), divisor, remainder)
    }

    pub fn nan_to_num<T: Real>(x: T, nan: T, posinf: T, neginf: T) -> T {
        let number = select(x == T::INFINITY, posinf, select(x == -T::INFINITY, neginf, x));
        select(x.is_nan(), nan, number)
    }

    /// Whether `index` is in `0..size`.
    #[doc(hidden)]
    pub fn is_valid(index: i64, size: i64) -> bool { (index as u64) < size as u64 }
    /// `index` if it is valid, else -1.
    #[doc(hidden)]
    pub fn bound(index: i64, size: i64) -> i64 { select(is_valid(index, size), index, -1) }
}

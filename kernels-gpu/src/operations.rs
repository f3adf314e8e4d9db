//! The one list of element-wise operations.

/// Calls `$callback!` with every element-wise operation.
///
/// An entry reads `kind name(operands): Class -> Output, cost;`. Its scalar function is
/// [`scalar`](crate::scalar)`::name`, whose operands all have one type `T` of that class. A `method`
/// becomes a method of `Expr` with the entry's documentation; an `internal` one is reached through
/// an operator or the planner. The cost is a rough count of instructions.
#[macro_export]
#[doc(hidden)]
macro_rules! operations {
    ($callback:ident) => {
        $callback! {
            internal add(x, y): Number -> T, 1;
            internal sub(x, y): Number -> T, 1;
            internal mul(x, y): Number -> T, 1;
            internal div(x, y): Float -> T, 8;
            internal neg(x): Number -> T, 1;
            internal and(x, y): Bits -> T, 1;
            internal or(x, y): Bits -> T, 1;
            internal xor(x, y): Bits -> T, 1;
            internal not(x): Bits -> T, 1;
            internal shl(x, y): Integer -> T, 2;
            internal shr(x, y): Integer -> T, 2;
            internal exp_nonpositive(x): Float -> T, 14;
            internal finish_logsumexp(max, rest): Float -> T, 60;
            /// The absolute value. The lowest signed integer wraps to itself.
            method abs(x): Number -> T, 1;
            /// `self * self`.
            method square(x): Number -> T, 1;
            /// The largest whole number not above each element.
            method floor(x): Number -> T, 1;
            /// The smallest whole number not below each element.
            method ceil(x): Number -> T, 1;
            /// The nearest whole number, with halves going to the even one.
            method round(x): Number -> T, 1;
            /// The greater of each pair, or NaN if either is.
            method maximum(x, other): Element -> T, 3;
            /// The lesser of each pair, or NaN if either is.
            method minimum(x, other): Element -> T, 3;
            /// `self.maximum(low).minimum(high)`.
            method clip(x, low, high): Number -> T, 6;
            /// The quotient, or 0 where the divisor is 0 or -0. NaN over 0 stays NaN.
            method safe_div(x, divisor): Float -> T, 10;
            /// The quotient, or `fill` where the divisor is 0 or -0. NaN over 0 stays NaN.
            method safe_div_or(x, divisor, fill): Float -> T, 10;
            /// The quotient rounded toward zero, or 0 where the divisor is 0. `MIN / -1` wraps.
            method safe_div_trunc(x, divisor): Integer -> T, 20;
            /// The remainder, with the sign of `self`, or 0 where the divisor is 0.
            method safe_rem(x, divisor): Integer -> T, 20;
            /// Replaces NaN, infinity and negative infinity.
            method nan_to_num(x, nan, posinf, neginf): Float -> T, 6;
            /// `self * log(y)`, or 0 where `self` is 0 and `y` is not NaN.
            method xlogy(x, y): Float -> T, 25;
            /// `e` to the power of each element.
            method exp(x): Float -> T, 16;
            /// `exp(self) - 1`, accurate near 0.
            method expm1(x): Float -> T, 22;
            /// The natural logarithm.
            method log(x): Float -> T, 22;
            /// `log(1 + self)`, accurate near 0.
            method log1p(x): Float -> T, 26;
            /// The square root.
            method sqrt(x): Float -> T, 8;
            /// Each element to a power.
            method pow(x, exponent): Float -> T, 80;
            /// The hyperbolic tangent.
            method tanh(x): Float -> T, 26;
            /// `1 / (1 + exp(-self))`, without overflow.
            method sigmoid(x): Float -> T, 22;
            /// `log(sigmoid(self))`, without underflow.
            method log_sigmoid(x): Float -> T, 36;
            /// `log(1 + exp(self))`, without overflow.
            method softplus(x): Float -> T, 36;
            /// `log(exp(self) + exp(other))`, without overflow.
            method logaddexp(x, other): Float -> T, 55;
            /// Where `self == other`.
            method equal(x, other): Element -> bool, 1;
            /// Where `self != other`, which NaN always is.
            method not_equal(x, other): Element -> bool, 1;
            /// Where `self < other`.
            method less(x, other): Element -> bool, 1;
            /// Where `self <= other`.
            method less_equal(x, other): Element -> bool, 1;
            /// Where `self > other`.
            method greater(x, other): Element -> bool, 1;
            /// Where `self >= other`.
            method greater_equal(x, other): Element -> bool, 1;
            /// Where the element is NaN.
            method is_nan(x): Float -> bool, 1;
            /// Where the element is infinity or negative infinity.
            method is_infinite(x): Float -> bool, 1;
            /// Where the element is neither NaN nor infinite.
            method is_finite(x): Float -> bool, 1;
        }
    };
}

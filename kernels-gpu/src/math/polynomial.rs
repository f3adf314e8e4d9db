//! Polynomials with one set of coefficients per precision.

use crate::real::Real;

/// Coefficients from the constant term up. A precision that does not use it has none.
#[derive(Clone, Copy)]
pub(crate) struct Polynomial<const SINGLE: usize, const DOUBLE: usize> {
    pub single: [f32; SINGLE],
    pub double: [f64; DOUBLE],
}

impl<const SINGLE: usize, const DOUBLE: usize> Polynomial<SINGLE, DOUBLE> {
    /// `p(x)`.
    #[inline(always)]
    pub fn at<T: Real>(self, x: T) -> T {
        self.scaled_at(T::ONE, T::ONE, x)
    }

    /// `outer * p(inner * x)` for constant powers of two, which fold into the coefficients.
    #[inline(always)]
    pub fn scaled_at<T: Real>(self, outer: T, inner: T, x: T) -> T {
        if T::IS_DOUBLE {
            horner(self.double, outer, inner, x)
        } else {
            horner(self.single, outer, inner, x)
        }
    }
}

/// The loops have constant bounds and unroll, leaving one `fma` per degree.
#[inline(always)]
fn horner<T: Real, C: Copy + Into<f64>, const N: usize>(
    coefficients: [C; N],
    outer: T,
    inner: T,
    x: T,
) -> T {
    let mut scale = outer;
    for _ in 0..N {
        scale = scale * inner;
    }
    let mut sum = T::ZERO;
    for step in 0..N {
        scale = scale / inner;
        let term = T::from_f64(coefficients[N - 1 - step].into()) * scale;
        sum = if step == 0 { term } else { sum.fma(x, term) };
    }
    sum
}

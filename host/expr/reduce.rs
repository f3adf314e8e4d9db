//! Reductions, and the functions along an axis.

use super::{Kind, Term};
use crate::axes::resolve;
use crate::program::{Operation, Reduction};
use crate::{Axes, Axis, Element, Error, Expr, Float, Result, Site};
use evenkeel_ir::{DType, Op};

/// What a reduction does when its axes are empty.
#[derive(PartialEq)]
enum Empty {
    Allowed,
    Refused,
}

fn reduce<A: Axes, U: Element>(
    site: Site,
    reduction: Reduction,
    empty: Empty,
    axes: A,
    inputs: (Term, Option<Term>),
) -> Expr<U> {
    let axes = |shape: &[usize]| axes.set(site, shape);
    Expr::new(Term::reduce(
        site,
        reduction,
        empty,
        (&axes, A::KEEP),
        U::DTYPE,
        inputs,
    ))
}

/// Gives the bit set of a reduction's axes in a shape.
type AxesOf<'a> = &'a dyn Fn(&[usize]) -> Result<u8>;

impl Term {
    fn reduce(
        site: Site,
        reduction: Reduction,
        empty: Empty,
        (axes, keep): (AxesOf, bool),
        dtype: DType,
        (items, ddof): (Self, Option<Self>),
    ) -> Self {
        Self::build(site, dtype, [items].into_iter().chain(ddof), |node| {
            let shape = node.inputs[0].shape();
            let axes = axes(shape)?;
            if empty == Empty::Refused && shape.reduced_size(axes) == 0 {
                let shape = shape.to_vec();
                return Err(Error::EmptyReduction { site, shape }.into());
            }
            node.shape = shape.reduced(axes, keep);
            node.set_kind(Kind::Apply(Operation::Reduce(reduction, axes)));
            Ok(())
        })
    }

    fn softmax(&self, site: Site, axis: i128, log: bool) -> Self {
        self.derive(|shape| {
            let axis = resolve(site, axis, shape)? as u8;
            let kind = Kind::Apply(Operation::Softmax { axis, log });
            Ok(Self::derived(site, kind, self.dtype, shape, [self.clone()]))
        })
    }
}

macro_rules! reductions {
    ($($(#[$doc:meta])* $name:ident($($ddof:ident)?) -> $output:ty = $reduction:ident, $empty:ident;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(&self, axes: impl Axes $(, $ddof: usize)?) -> Expr<$output> {
            let inputs = (self.term.clone(), None$(.or(Some(Term::scalar($ddof as f64))))?);
            reduce(Site::new(stringify!($name)), Reduction::$reduction, Empty::$empty, axes, inputs)
        }
    )*};
}

/// Reductions over [`Axes`]. Each gives the same bits on every run on one device, whatever is
/// evaluated beside it or after it.
///
/// ```
/// # use evenkeel::{Array, Device, keep};
/// let x = Array::from_slice(&Device::best()?, &[1f32, 2., 3., 4., 6., 8.], [2, 3])?;
/// assert_eq!(x.sum(..).item()?, 24.0);
/// assert_eq!(x.argmax(0).to_vec()?, [1, 1, 1]);
/// assert_eq!((&x - x.mean(keep(-1))).to_vec()?, [-1., 0., 1., -2., 0., 2.]);
/// # Ok::<(), evenkeel::Error>(())
/// ```
impl<T: Element> Expr<T> {
    reductions! {
        /// The sum. That of integers or `bool` is an `i64`, which wraps.
        sum() -> T::Sum = Sum, Allowed;
        /// The mean, which is finite if the values are. That of nothing is NaN.
        mean() -> T::Mean = Mean, Allowed;
        /// The least value, or NaN if there is one. That of nothing is an error.
        min() -> T = Min, Refused;
        /// The greatest value, or NaN if there is one. That of nothing is an error.
        max() -> T = Max, Refused;
        /// The position of the first NaN, else of the first least value, in row-major order over the axes.
        argmin() -> i64 = ArgMin, Refused;
        /// The position of the first NaN, else of the first greatest value, in row-major order over the axes.
        argmax() -> i64 = ArgMax, Refused;
        /// The variance: the sum of squared deviations, over the count less `ddof`.
        var(ddof) -> T::Mean = Var, Allowed;
        /// The square root of [`var`](Self::var).
        std(ddof) -> T::Mean = Std, Allowed;
    }

    /// Whether any element is not 0.
    #[track_caller]
    pub fn any(&self, axes: impl Axes) -> Expr<bool> {
        let site = Site::new("any");
        reduce(
            site,
            Reduction::Max,
            Empty::Allowed,
            axes,
            (self.term.cast(site, DType::Bool), None),
        )
    }

    /// Whether no element is 0.
    #[track_caller]
    pub fn all(&self, axes: impl Axes) -> Expr<bool> {
        let site = Site::new("all");
        reduce(
            site,
            Reduction::Min,
            Empty::Allowed,
            axes,
            (self.term.cast(site, DType::Bool), None),
        )
    }

    /// The greatest of the values and `initial`, so that the axes may be empty.
    #[track_caller]
    pub fn max_or(&self, axes: impl Axes, initial: impl Into<Self>) -> Self {
        self.extreme_or(
            Site::new("max_or"),
            (Reduction::Max, Op::maximum),
            axes,
            initial.into(),
        )
    }

    /// The least of the values and `initial`, so that the axes may be empty.
    #[track_caller]
    pub fn min_or(&self, axes: impl Axes, initial: impl Into<Self>) -> Self {
        self.extreme_or(
            Site::new("min_or"),
            (Reduction::Min, Op::minimum),
            axes,
            initial.into(),
        )
    }

    fn extreme_or(
        &self,
        site: Site,
        (reduction, op): (Reduction, Op),
        axes: impl Axes,
        initial: Self,
    ) -> Self {
        let extreme: Self = reduce(
            site,
            reduction,
            Empty::Allowed,
            axes,
            (self.term.clone(), None),
        );
        Self::new(Term::elementwise(
            site,
            Operation::Map(op),
            T::DTYPE,
            &mut [extreme.term, initial.term],
        ))
    }
}

/// Reductions that only floats have, and the functions along an axis.
///
/// ```
/// # use evenkeel::{Array, Device};
/// let x = Array::from_slice(&Device::best()?, &[1000f32, 1000., f32::NAN, 2.], [2, 2])?;
/// assert_eq!(x.nanmean(1).to_vec()?, [1000., 2.]);
/// assert_eq!(x.softmax(-1).to_vec()?[..2], [0.5, 0.5]);
/// # Ok::<(), evenkeel::Error>(())
/// ```
impl<T: Float> Expr<T> {
    reductions! {
        /// `log(sum(exp(self)))`, without overflow. That of nothing is negative infinity.
        logsumexp() -> T = LogSumExp, Allowed;
        /// The sum of the values that are not NaN.
        nansum() -> T = NanSum, Allowed;
        /// The mean of the values that are not NaN, or NaN if there are none.
        nanmean() -> T = NanMean, Allowed;
        /// The least value that is not NaN, or NaN if all are.
        nanmin() -> T = NanMin, Refused;
        /// The greatest value that is not NaN, or NaN if all are.
        nanmax() -> T = NanMax, Refused;
        /// The variance of the values that are not NaN, or NaN unless there are more than `ddof`.
        nanvar(ddof) -> T = NanVar, Allowed;
        /// The square root of [`nanvar`](Self::nanvar).
        nanstd(ddof) -> T = NanStd, Allowed;
    }

    /// `exp(self)` scaled to sum to 1 along an axis, without overflow.
    #[track_caller]
    pub fn softmax(&self, axis: impl Axis) -> Self {
        Self::new(self.term.softmax(Site::new("softmax"), axis.value(), false))
    }

    /// The logarithm of [`softmax`](Self::softmax), without underflow.
    #[track_caller]
    pub fn log_softmax(&self, axis: impl Axis) -> Self {
        Self::new(
            self.term
                .softmax(Site::new("log_softmax"), axis.value(), true),
        )
    }
}

//! What a diagnosis says.

use crate::Site;
use evenkeel_ir::DType;
use std::fmt;

/// Where a NaN came from; see [`Expr::explain_nan`](crate::Expr::explain_nan).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NanReport {
    /// The element of the result that was followed: its first NaN, in row-major order.
    pub result_index: Vec<usize>,
    /// Where that NaN began.
    pub nan: Origin,
    /// Where the infinite operands that made it began, without repeats.
    pub infinities: Vec<Origin>,
    /// A reduction such as `nanmean` that would have skipped it, but was given nothing except NaNs.
    pub unskipped_by: Option<Site>,
}

/// The element at which a NaN or an infinity began.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Origin {
    /// The operation that made it. For an input, the call that made that array.
    pub site: Site,
    /// How it began.
    pub cause: Cause,
    /// The shape of the operation's result, or of the input.
    pub shape: Vec<usize>,
    /// The element's index in that shape.
    pub index: Vec<usize>,
    /// The NaN or the infinity.
    pub value: f64,
    /// The values that it was made from, as its [`Cause`] describes.
    pub operands: Vec<f64>,
    /// The operands' type, which says how many digits to show.
    pub(super) dtype: DType,
}

/// How a NaN or an infinity began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// An input array already held it.
    Input,
    /// It was passed to the operation as a scalar.
    Scalar,
    /// An element-wise operation or a cast made it from the operands.
    Operation,
    /// A reduction or a softmax made it from values that include infinities, which are the operands.
    InfiniteItems,
    /// A reduction or a softmax overflowed. The operands are its least and greatest values.
    Overflow,
    /// A reduction had too few values: none, or for a variance no more than `ddof`.
    TooFewItems {
        /// The values it had, not counting NaNs that it skips.
        count: usize,
        /// The fewest that it needs.
        needed: usize,
    },
    /// It depends on the last bit of an intermediate value, and did not recur when the expression
    /// was taken apart. The site is that of the earliest operation known to give it.
    Rounding,
}

impl Origin {
    fn show(&self, value: f64) -> String {
        let plain = value == 0.0 || (1e-5..1e16).contains(&value.abs());
        match (self.dtype.computed_as() == DType::F32, plain) {
            (true, true) => format!("{}", value as f32),
            (true, false) => format!("{:e}", value as f32),
            (false, true) => format!("{value}"),
            (false, false) => format!("{value:e}"),
        }
    }

    /// The operands, with a separator between them.
    fn join(&self, separator: &str) -> String {
        let operands: Vec<_> = self.operands.iter().map(|&x| self.show(x)).collect();
        operands.join(separator)
    }

    /// The operation on its operands, as the user would write it.
    fn formula(&self) -> String {
        match self.site.op {
            "add" => self.join(" + "),
            "sub" => self.join(" - "),
            "mul" => self.join(" * "),
            "div" => self.join(" / "),
            name => format!("{name}({})", self.join(", ")),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (site, value, index) = (self.site, self.value, &self.index);
        let source = match self.cause {
            Cause::Input => {
                let input = format_args!("the {:?} input made by {site}", self.shape);
                return write!(f, "{input} already held {value} at {index:?}");
            }
            Cause::Scalar => return write!(f, "{site} was given the scalar {value}"),
            Cause::Operation => self.formula(),
            Cause::InfiniteItems => format!("values that include {}", self.join(" and ")),
            Cause::Overflow => format!("an overflow of values between {}", self.join(" and ")),
            Cause::TooFewItems { count: 0, .. } => "no values".into(),
            Cause::TooFewItems { count, needed } => {
                format!("only {count} of the {needed} values that it needs")
            }
            Cause::Rounding => "a rounding that did not recur step by step".into(),
        };
        write!(f, "{site} made {value} at {index:?} from {source}")
    }
}

impl fmt::Display for NanReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.nan)?;
        for infinity in &self.infinities {
            write!(f, "; {infinity}")?;
        }
        match self.unskipped_by {
            Some(site) => write!(f, "; {site} was given nothing but NaN"),
            None => Ok(()),
        }
    }
}

//! Symbolic sizes, which let one plan serve many shapes.
//!
//! The planner computes with [`Size`]s. Each has the value that it takes for the shapes at hand, and
//! every operation on one is recorded in a [`Trace`], comparisons included. Replaying the trace on
//! other shapes gives the new value of each size, or fails at the first comparison that comes out
//! differently. So a plan is reused exactly when the planner would have made the same decisions.
//!
//! Sizes of equal value share a symbol, and 0 and 1 are constants. That keeps a trace short, and
//! makes it hold for one class of shapes: those with the same sizes 0, 1 or equal.

use crate::shape::Extent;
use foldhash::HashMap;
use std::cell::RefCell;
use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::mem::ManuallyDrop;
use std::ops::{Add, AddAssign, Div, Mul, Rem, Sub};

/// A size, a stride or an offset. Its arithmetic saturates.
#[derive(Clone, Copy)]
pub(crate) struct Size {
    value: isize,
    /// Its register in a replay, or [`CONSTANT`]. A symbol is never 0 or 1.
    symbol: u32,
}

const CONSTANT: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Operator {
    /// The argument whose position is the first operand.
    Argument,
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    Equal,
    Less,
}

impl Operator {
    #[inline]
    fn apply(self, a: isize, b: isize, arguments: &[isize]) -> isize {
        match self {
            Self::Argument => arguments[a as usize],
            Self::Add => a.saturating_add(b),
            Self::Sub => a.saturating_sub(b),
            Self::Mul => a.saturating_mul(b),
            Self::Div => a.saturating_div(b),
            Self::Rem => a.wrapping_rem(b),
            Self::Equal => (a == b).into(),
            Self::Less => (a < b).into(),
        }
    }
}

/// Operations in order, each with its operands and its result. A result that is not a new symbol is
/// a guard: a replay must give the same.
#[derive(Default)]
pub(super) struct Trace {
    operations: Vec<(Operator, [Size; 3])>,
    symbols: usize,
}

#[derive(Default)]
struct Recorder {
    trace: Trace,
    arguments: Vec<isize>,
    /// The symbol of each value.
    symbols: HashMap<isize, u32>,
    /// The result of each operation so far, by the value and the symbol of each operand.
    results: HashMap<(Operator, [(isize, u32); 2]), Size>,
}

thread_local! {
    /// It has no destructor, so that the destructors of other thread-local values can still plan.
    static RECORDER: RefCell<Option<ManuallyDrop<Recorder>>> = const { RefCell::new(None) };
}

impl Recorder {
    fn record(&mut self, operator: Operator, a: Size, b: Size) -> Size {
        let key = (operator, [a, b].map(|size| (size.value, size.symbol)));
        *self.results.entry(key).or_insert_with(|| {
            let value = operator.apply(a.value, b.value, &self.arguments);
            let next = self.symbols.len() as u32;
            let symbol = match value {
                0 | 1 => CONSTANT,
                _ => *self.symbols.entry(value).or_insert(next),
            };
            let result = Size { value, symbol };
            self.trace.operations.push((operator, [a, b, result]));
            self.trace.symbols = self.symbols.len();
            result
        })
    }
}

impl Trace {
    /// Runs `work`, in which [`Size::argument`] gives these arguments, and records its arithmetic.
    pub fn record<R>(arguments: &[isize], work: impl FnOnce() -> R) -> (R, Self) {
        RECORDER.set(Some(ManuallyDrop::new(Recorder {
            arguments: arguments.to_vec(),
            ..Recorder::default()
        })));
        let result = work();
        let recorder = RECORDER.take().expect("recordings do not nest");
        (result, ManuallyDrop::into_inner(recorder).trace)
    }

    /// The value of each symbol for other arguments, if every guard holds for them.
    pub fn replay(&self, arguments: &[isize]) -> Option<Binding> {
        let mut binding = Binding(Vec::with_capacity(self.symbols));
        for &(operator, [a, b, result]) in &self.operations {
            let value = operator.apply(binding.signed(a), binding.signed(b), arguments);
            if result.symbol as usize == binding.0.len() && !matches!(value, 0 | 1) {
                binding.0.push(value);
            } else if result.symbol as usize == binding.0.len() || value != binding.signed(result) {
                return None;
            }
        }
        Some(binding)
    }
}

/// The value of each symbol of a trace.
pub(crate) struct Binding(Vec<isize>);

impl Binding {
    #[inline]
    pub(super) fn signed(&self, size: Size) -> isize {
        *self.0.get(size.symbol as usize).unwrap_or(&size.value)
    }

    #[inline]
    pub(super) fn get(&self, size: Size) -> usize {
        self.signed(size) as usize
    }
}

impl Size {
    pub(super) const fn constant(value: isize) -> Self {
        let symbol = CONSTANT;
        Self { value, symbol }
    }

    pub(super) fn argument(position: usize) -> Self {
        Self::from(position).record(Operator::Argument, Self::ZERO)
    }

    /// Its value for the shapes that were planned, with no guard. It must decide nothing that other
    /// shapes' results depend on.
    pub(super) fn sample(self) -> usize {
        self.value as usize
    }

    pub(super) fn abs(self) -> Self {
        if self < 0 { Self::ZERO - self } else { self }
    }

    fn record(self, operator: Operator, other: Self) -> Self {
        RECORDER.with_borrow_mut(|recorder| {
            let recorder = recorder
                .as_mut()
                .expect("symbols exist only while planning");
            recorder.record(operator, self, other)
        })
    }

    /// Folds what holds for every value of the symbols, and records the rest.
    fn apply(self, operator: Operator, other: Self) -> Self {
        use Operator::{Add, Div, Equal, Less, Mul, Rem, Sub};
        if (self.symbol, other.symbol) == (CONSTANT, CONSTANT) {
            return Self::constant(operator.apply(self.value, other.value, &[]));
        }
        let same = self.symbol == other.symbol;
        match (operator, self.value, other.value) {
            (Add | Sub, _, 0) | (Mul | Div, _, 1) => self,
            (Add, 0, _) | (Mul, 1, _) => other,
            (Mul | Div | Rem | Equal, 0, _) | (Mul | Equal, _, 0) => Self::ZERO,
            (Rem | Equal, _, 1) | (Equal, 1, _) => Self::ZERO,
            (Sub | Rem | Less, ..) if same => Self::ZERO,
            (Div | Equal, ..) if same => Self::ONE,
            _ => self.record(operator, other),
        }
    }
}

impl From<usize> for Size {
    fn from(value: usize) -> Self {
        Self::constant(value as isize)
    }
}

impl Extent for Size {
    type Stride = Self;
    const ZERO: Self = Self::constant(0);
    const ONE: Self = Self::constant(1);

    fn signed(self) -> Self {
        self
    }

    fn steps(self, stride: Self) -> Self {
        self * stride
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl<R: Into<Size>> $trait<R> for Size {
            type Output = Self;

            fn $method(self, other: R) -> Self {
                self.apply(Operator::$trait, other.into())
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div, Rem rem);

impl AddAssign for Size {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl<R: Into<Size> + Copy> PartialEq<R> for Size {
    fn eq(&self, &other: &R) -> bool {
        self.apply(Operator::Equal, other.into()).value == 1
    }
}

impl Eq for Size {}

/// Each comparison records only what it asks, so that its guard holds for as many shapes as it can.
impl<R: Into<Size> + Copy> PartialOrd<R> for Size {
    fn partial_cmp(&self, &other: &R) -> Option<Ordering> {
        Some(self.cmp(&other.into()))
    }

    fn lt(&self, &other: &R) -> bool {
        self.apply(Operator::Less, other.into()).value == 1
    }

    fn gt(&self, &other: &R) -> bool {
        other.into().lt(self)
    }

    fn le(&self, other: &R) -> bool {
        !self.gt(other)
    }

    fn ge(&self, other: &R) -> bool {
        !self.lt(other)
    }
}

impl Ord for Size {
    fn cmp(&self, other: &Self) -> Ordering {
        match self == other {
            true => Ordering::Equal,
            false if self < other => Ordering::Less,
            false => Ordering::Greater,
        }
    }
}

/// Sizes that hash differently go unguarded. If they are equal in a replay, the plan only misses
/// some sharing.
impl Hash for Size {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.value.hash(state);
    }
}

impl std::fmt::Debug for Size {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.value.fmt(f)
    }
}

//! Symbolic numbers, whose operations add nodes to this thread's graph.

use super::graph::{Graph, Id, Operation};
use evenkeel_ir::DType;
use evenkeel_kernels::Typed;
use evenkeel_kernels::number::{Arithmetic, Ordered};
use evenkeel_kernels::real::Real;
use std::cell::RefCell;
use std::cmp::Ordering;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Shl, Shr, Sub};

/// What this thread's symbols have recorded.
#[derive(Default)]
pub(super) struct Record {
    pub graph: Graph,
    /// The path being traced: the outcome of each comparison, as bits from the lowest up.
    pub path: u64,
    /// The branch conditions on that path so far.
    pub conditions: Vec<Id>,
    /// Whether the function has done something that a graph cannot express.
    pub declined: bool,
}

thread_local! {
    /// It is set only during a trace, and has no destructor, so a thread can trace as it ends.
    pub(super) static RECORD: RefCell<std::mem::ManuallyDrop<Option<Record>>> =
        const { RefCell::new(std::mem::ManuallyDrop::new(None)) };
}

pub(super) fn with_record<R>(body: impl FnOnce(&mut Record) -> R) -> R {
    RECORD.with_borrow_mut(|record| body(record.as_mut().expect("symbols live in a trace")))
}

/// A type that a symbol stands for.
pub(super) trait Lane: Typed + Ordered {
    fn bits(self) -> u64;
}

macro_rules! impl_lane {
    ($($($type:ty),*: |$x:ident| $bits:expr;)*) => {$($(
        impl Lane for $type {
            fn bits(self) -> u64 {
                let $x = self;
                $bits as u64
            }
        }
    )*)*};
}
impl_lane! {
    f32, f64: |x| x.to_bits();
    i32, i64, u32, bool: |x| x;
}

#[derive(Clone, Copy)]
pub(super) enum Symbol<T> {
    Known(T),
    Node(Id),
}

// Tracing is rare, and these would otherwise be inlined at each operation of every scalar function.
impl<T: Lane> Symbol<T> {
    #[inline(never)]
    pub fn id(self) -> Id {
        match self {
            Self::Known(value) => Self::of_bits(value.bits()).id(),
            Self::Node(id) => id,
        }
    }

    #[inline(never)]
    pub fn of_bits(bits: u64) -> Self {
        Self::Node(with_record(|record| record.graph.constant(bits, T::DTYPE)))
    }

    #[inline(never)]
    pub fn of<const N: usize>(operation: Operation, args: [Id; N]) -> Self {
        Self::Node(with_record(|record| {
            record.graph.add(operation, T::DTYPE, &args)
        }))
    }

    /// The same bits.
    pub fn transmuted<U>(self) -> Symbol<U> {
        Symbol::Node(self.id())
    }

    fn sign() -> Self {
        Self::of_bits(1 << (8 * T::DTYPE.size() - 1))
    }

    /// Records a comparison as a branch condition, and gives its outcome on the path being traced.
    #[inline(never)]
    fn branch(self, test: Operation, other: Self) -> bool {
        let condition = match (T::DTYPE, test) {
            // A graph orders only signed integers, as AVX2 does.
            (DType::U32, Operation::Less | Operation::LessEqual) => {
                Symbol::<i32>::of(test, [self, other].map(|x| (x ^ Self::sign()).id())).id()
            }
            (DType::Bool, _) => match test {
                Operation::Equal => !(self ^ other),
                Operation::Less => !self & other,
                _ => !self | other,
            }
            .id(),
            _ => Self::of(test, [self.id(), other.id()]).id(),
        };
        with_record(|record| {
            record.conditions.push(condition);
            record.path >> (record.conditions.len() - 1).min(63) & 1 == 1
        })
    }
}

macro_rules! impl_operators {
    ($($trait:ident $method:ident $operation:ident),*) => {$(
        impl<T: Lane> $trait for Symbol<T> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self::of(Operation::$operation, [self.id(), other.id()])
            }
        }
    )*};
}
impl_operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div);
impl_operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);

impl<T: Lane> Shl<usize> for Symbol<T> {
    type Output = Self;

    fn shl(self, count: usize) -> Self {
        Self::of(Operation::ShiftLeft(count as u8), [self.id()])
    }
}

impl<T: Lane> Shr<usize> for Symbol<T> {
    type Output = Self;

    fn shr(self, count: usize) -> Self {
        Self::of(Operation::ShiftRight(count as u8), [self.id()])
    }
}

impl<T: Lane> Neg for Symbol<T> {
    type Output = Self;

    fn neg(self) -> Self {
        match T::DTYPE.is_float() {
            true => self ^ Self::sign(),
            false => Self::default() - self,
        }
    }
}

impl<T: Lane> Not for Symbol<T> {
    type Output = Self;

    fn not(self) -> Self {
        self ^ Self::of_bits(if T::DTYPE == DType::Bool { 1 } else { !0 })
    }
}

impl<T: Lane> Default for Symbol<T> {
    fn default() -> Self {
        Self::Known(T::default())
    }
}

impl<T: Lane> PartialEq for Symbol<T> {
    fn eq(&self, other: &Self) -> bool {
        self.branch(Operation::Equal, *other)
    }
}

impl<T: Lane> PartialOrd for Symbol<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        match (self <= other, self >= other) {
            (true, true) => Some(Ordering::Equal),
            (true, false) => Some(Ordering::Less),
            (false, true) => Some(Ordering::Greater),
            (false, false) => None,
        }
    }

    fn lt(&self, other: &Self) -> bool {
        self.branch(Operation::Less, *other)
    }

    fn le(&self, other: &Self) -> bool {
        self.branch(Operation::LessEqual, *other)
    }

    fn gt(&self, other: &Self) -> bool {
        other.lt(self)
    }

    fn ge(&self, other: &Self) -> bool {
        other.le(self)
    }
}

impl<T> evenkeel_kernels::Sealed for Symbol<T> {}

impl<T: Lane> Ordered for Symbol<T> {
    const LOWEST: Self = Self::Known(T::LOWEST);
    const HIGHEST: Self = Self::Known(T::HIGHEST);
}

/// Defines methods from `Self` to `Self`, each by an expression.
macro_rules! methods {
    ($($name:ident($this:ident $(, $other:ident)*) = $body:expr;)*) => {$(
        fn $name($this $(, $other: Self)*) -> Self {
            $body
        }
    )*};
}

impl<T: Lane> Symbol<T> {
    fn whole(self, rounding: Operation) -> Self {
        match T::DTYPE.is_float() {
            true => Self::of(rounding, [self.id()]),
            false => self,
        }
    }
}

impl<T: Lane> Arithmetic for Symbol<T> {
    methods! {
        plus(self, other) = self + other;
        minus(self, other) = self - other;
        times(self, other) = self * other;
        negated(self) = -self;
        magnitude(self) = match T::DTYPE {
            DType::F32 | DType::F64 => self & !Self::sign(),
            DType::I32 | DType::I64 if self < Self::default() => -self,
            _ => self,
        };
        rounded_down(self) = self.whole(Operation::Floor);
        rounded_up(self) = self.whole(Operation::Ceil);
        rounded(self) = self.whole(Operation::Round);
    }
}

macro_rules! impl_real {
    ($($float:ty, $integer:ty, |$small:ident| $converted:expr;)*) => {$(
        impl Real for Symbol<$float> {
            type Bits = Symbol<$integer>;

            const ZERO: Self = Self::Known(0.0);
            const ONE: Self = Self::Known(1.0);
            const INFINITY: Self = Self::Known(<$float>::INFINITY);
            const NAN: Self = Self::Known(<$float>::NAN);
            const MIN_POSITIVE: Self = Self::Known(<$float>::MIN_POSITIVE);
            const FRACTION_BITS: usize = <$float>::FRACTION_BITS;
            const EXPONENT_BIAS: i32 = <$float>::EXPONENT_BIAS;
            const IS_DOUBLE: bool = <$float>::IS_DOUBLE;

            fn from_f64(value: f64) -> Self {
                Self::Known(value as $float)
            }

            fn to_f64(self) -> f64 {
                with_record(|record| record.declined = true);
                0.0
            }

            fn from_small_integer($small: Self::Bits) -> Self {
                $converted
            }

            fn encode(self) -> Self::Bits {
                self.transmuted()
            }

            fn decode(bits: Self::Bits) -> Self {
                bits.transmuted()
            }

            methods! {
                fma(self, b, c) = Self::of(Operation::Fma, [self, b, c].map(Self::id));
                sqrt(self) = Self::of(Operation::Sqrt, [self.id()]);
                floor(self) = self.rounded_down();
                ceil(self) = self.rounded_up();
                round_even(self) = self.rounded();
                abs(self) = self.magnitude();
                copysign(self, sign) = self.magnitude() | sign & Self::sign();
            }

            fn is_nan(self) -> bool {
                !self.eq(&self)
            }

            fn is_finite(self) -> bool {
                self.magnitude() < Self::INFINITY
            }
        }
    )*};
}
impl_real! {
    f32, i32, |small| Self::of(Operation::Convert(DType::I32), [small.id()]);
    // This number has an ulp of 1, so adding to its encoding adds to its value.
    f64, i64, |small| {
        let anchor = Self::Known((3u64 << 51) as f64);
        Self::decode(small + anchor.encode()) - anchor
    };
}

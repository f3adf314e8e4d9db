//! The names of evenkeel's scalar functions and reducers as run-time values, which the planner and
//! both back ends share. This crate is internal to evenkeel, and any release may change it.
#![no_std]

pub use evenkeel_kernels::DType;
use evenkeel_kernels::{operations, reducers};

macro_rules! define_op {
    ($($(#[$doc:meta])* $kind:ident $name:ident($($operand:ident),*): $class:ident -> $output:ident, $cost:literal;)*) => {
        /// An operation of the list, named as its scalar function is.
        #[allow(missing_docs, non_camel_case_types)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Op {
            $($name),*
        }

        impl Op {
            /// The name of the scalar function.
            #[inline]
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name)),*
                }
            }

            #[inline]
            const fn cost(self) -> u32 {
                match self {
                    $(Self::$name => $cost),*
                }
            }
        }
    };
}
operations!(define_op);

/// A scalar function at particular types: one instruction of a fused program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    /// An operation of the list, on operands of this type.
    Listed(Op, DType),
    /// [`select`](evenkeel_kernels::scalar::select) between values of this type.
    Select(DType),
    /// [`Cast`](evenkeel_kernels::cast::Cast) from the first type to the second.
    Cast(DType, DType),
    /// [`uniform`](evenkeel_kernels::random::uniform) of an index and a seed.
    Uniform(DType),
    /// [`normal`](evenkeel_kernels::random::normal) of an index and a seed.
    Normal(DType),
}

impl Function {
    /// A rough count of instructions.
    #[inline]
    pub const fn cost(self) -> u32 {
        match self {
            Self::Listed(op, _) => op.cost(),
            Self::Select(_) | Self::Cast(..) => 1,
            Self::Uniform(_) => 24,
            Self::Normal(_) => 70,
        }
    }
}

macro_rules! define_reducer_kind {
    ($($name:ident: $type:ty, $class:ident;)*) => {
        /// A [`Reducer`](evenkeel_kernels::reduce::Reducer), as a value.
        #[allow(missing_docs)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum ReducerKind {
            $($name),*
        }
    };
}
reducers!(define_reducer_kind);

impl ReducerKind {
    /// The type of the result, for items of type `items`.
    #[inline]
    pub const fn output(self, items: DType) -> DType {
        match self {
            Self::Min | Self::Max | Self::NanMin | Self::NanMax => items,
            Self::ArgMin | Self::ArgMax => DType::I64,
            Self::Sum if !items.is_float() => DType::I64,
            Self::Sum | Self::NanSum | Self::NanMean => DType::F64,
            Self::SumExp | Self::Deviations | Self::NanDeviations => DType::F64,
        }
    }

    /// A rough count of instructions per item.
    #[inline]
    pub const fn cost(self) -> u32 {
        match self {
            Self::Sum => 1,
            Self::NanSum | Self::NanMean => 3,
            Self::Min | Self::Max | Self::NanMin | Self::NanMax => 3,
            Self::ArgMin | Self::ArgMax => 6,
            Self::SumExp | Self::Deviations | Self::NanDeviations => 18,
        }
    }
}

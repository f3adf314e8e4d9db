//! Turns a term into calls of the library's public, statically typed API.

use std::any::Any;
use std::error::Error;

use evenkeel::{
    Array, Device, Element, Expr, Float, Integer, Number, Slice, arange, bf16, concat, eval, f16,
    keep, s, uniform, where_,
};

use super::op::{Cut, Map, Op, Reduce};
use super::term::Term;
use super::value::{Dtype, Value};

pub type Outcome<T> = Result<T, Box<dyn Error>>;

/// An `Expr` of any element type.
pub struct Erased(Box<dyn Any>);

impl Erased {
    fn typed<T: Native>(&self) -> &Expr<T> {
        self.0
            .downcast_ref()
            .expect("the library and the model agree on the type")
    }
}

fn erase<T: Element>(expr: Expr<T>) -> Erased {
    Erased(Box::new(expr))
}

/// An element type, with exact conversions for the values that it can hold.
trait Native: Element {
    fn from_value(value: Value) -> Self;
    fn to_value(self) -> Value;
}

macro_rules! native {
    ($($T:ty: |$value:ident| $from:expr, $kind:ident;)*) => {$(
        impl Native for $T {
            fn from_value($value: Value) -> $T {
                $from
            }

            fn to_value(self) -> Value {
                Value::$kind(self.into())
            }
        }
    )*};
}

native! {
    f32: |value| value.float() as f32, Float;
    f64: |value| value.float(), Float;
    f16: |value| f16::from_f32(value.float() as f32), Float;
    bf16: |value| bf16::from_f32(value.float() as f32), Float;
    i32: |value| value.int() as i32, Int;
    i64: |value| value.int(), Int;
    u32: |value| value.int() as u32, Int;
    u8: |value| value.int() as u8, Int;
    bool: |value| value.is_true(), Int;
}

/// Evaluates `$body` with `$T` standing for the type that `$dtype` names, out of a class of types.
macro_rules! with_type {
    (float $($rest:tt)*) => { with_type!([F32 f32 F64 f64 F16 f16 Bf16 bf16] $($rest)*) };
    (integer $($rest:tt)*) => { with_type!([I32 i32 I64 i64 U32 u32 U8 u8] $($rest)*) };
    (bits $($rest:tt)*) => { with_type!([I32 i32 I64 i64 U32 u32 U8 u8 Bool bool] $($rest)*) };
    (number $($rest:tt)*) => {
        with_type!([F32 f32 F64 f64 F16 f16 Bf16 bf16 I32 i32 I64 i64 U32 u32 U8 u8] $($rest)*)
    };
    (element $($rest:tt)*) => {
        with_type!([F32 f32 F64 f64 F16 f16 Bf16 bf16 I32 i32 I64 i64 U32 u32 U8 u8 Bool bool] $($rest)*)
    };
    ([$($name:ident $native:ident)*] $T:ident = $dtype:expr => $body:expr) => {
        match $dtype {
            $(Dtype::$name => {
                type $T = $native;
                $body
            })*
            #[allow(unreachable_patterns, reason = "one class has every type")]
            other => panic!("{other:?} lacks this operation"),
        }
    };
}

/// The expression for `term` over expressions for its operands.
pub fn build(device: &Device, term: &Term, operands: &[&Erased]) -> Outcome<Erased> {
    let dtype = term.operands.first().unwrap_or(term).dtype;
    let index = || term.operands[1].dtype;
    Ok(match &term.op {
        Op::Arange => with_type!(number T = dtype => erase(arange::<T>(device, term.size()))),
        Op::Uniform(seed) => with_type!(float T = dtype => erase(uniform::<T>(device, *seed, &term.shape))),
        Op::Map(map) => build_map(*map, dtype, operands),
        Op::Cast(to) => with_type!(element T = dtype => {
            with_type!(element U = to => erase(operands[0].typed::<T>().cast::<U>()))
        }),
        Op::Reduce { how, axes, keep } => {
            with_type!(element T = dtype => reduce::<T>(operands[0].typed(), *how, axes, *keep))
                .unwrap_or_else(|| {
                    with_type!(float T = dtype => erase(reduce_floats::<T>(operands[0].typed(), *how, axes, *keep)))
                })
        }
        Op::Softmax(axis) => with_type!(float T = dtype => erase(operands[0].typed::<T>().softmax(*axis))),
        Op::LogSoftmax(axis) => with_type!(float T = dtype => erase(operands[0].typed::<T>().log_softmax(*axis))),
        Op::Take(_) | Op::TakeOr(..) | Op::TakeAlongAxis(_) => with_type!(element T = dtype => {
            with_type!(integer I = index() => erase(gather::<T, I>(&term.op, operands)))
        }),
        Op::ScatterAdd(axis) => with_type!(number T = dtype => {
            let mut target = array::<T>(device, operands[0])?;
            with_type!(integer I = index() => {
                target.scatter_add(*axis, operands[1].typed::<I>(), operands[2].typed::<T>())?
            });
            erase(Expr::from(target))
        }),
        _ => with_type!(element T = dtype => erase(same_type::<T>(device, term, operands)?)),
    })
}

/// The values of several expressions from one call, after checking each one's shape.
pub fn evaluate(outputs: &[(&Term, &Erased)]) -> Outcome<Vec<Vec<Value>>> {
    match *outputs {
        [(term, x)] => with_type!(element T = term.dtype => {
            Ok(vec![download(term, x, x.typed::<T>().eval()?)?])
        }),
        [(first, x), (second, y)] => with_type!(element T = first.dtype => {
            with_type!(element U = second.dtype => {
                let (a, b) = eval((x.typed::<T>(), y.typed::<U>()))?;
                Ok(vec![download(first, x, a)?, download(second, y, b)?])
            })
        }),
        _ => with_type!(element T = outputs[0].0.dtype => {
            let exprs: Vec<_> = outputs.iter().map(|(_, x)| x.typed::<T>()).collect();
            let arrays = outputs.iter().zip(eval(exprs)?);
            arrays.map(|(&(term, x), array)| download(term, x, array)).collect()
        }),
    }
}

fn download<T: Native>(term: &Term, expr: &Erased, array: Array<T>) -> Outcome<Vec<Value>> {
    let (inferred, values) = (expr.typed::<T>().infer_shape()?, array.to_vec()?);
    if *inferred != *term.shape || array.shape() != term.shape || values.len() != term.size() {
        let (computed, len) = (array.shape(), values.len());
        return Err(
            format!("inferred {inferred:?}, but computed {len} values of {computed:?}").into(),
        );
    }
    Ok(values.into_iter().map(T::to_value).collect())
}

/// Evaluates to an array on `device`; scalars alone would leave it on the CPU.
fn array<T: Native>(device: &Device, x: &Erased) -> Outcome<Array<T>> {
    Ok(x.typed::<T>().eval()?.to_device(device)?)
}

fn same_type<T: Native>(device: &Device, term: &Term, operands: &[&Erased]) -> Outcome<Expr<T>> {
    let x = |at: usize| operands[at].typed::<T>();
    Ok(match &term.op {
        Op::Input(values) => {
            let values: Vec<_> = values.iter().map(|&value| T::from_value(value)).collect();
            Array::from_slice(device, &values, &term.shape)?.into()
        }
        Op::Scalar(value) => T::from_value(*value).into(),
        Op::Where => where_(operands[2].typed::<bool>(), x(0), x(1)),
        Op::Reshape(shape) => x(0).reshape(shape),
        Op::ExpandDims(axis) => x(0).expand_dims(*axis),
        Op::Transpose => x(0).transpose(),
        Op::Permute(order) => x(0).permute(order),
        Op::Slice(cuts) => x(0).slice(slices(cuts)),
        Op::BroadcastTo(shape) => x(0).broadcast_to(shape),
        Op::Repeat { times, axis } => x(0).repeat(*times, *axis),
        Op::Concat(axis) => concat((0..operands.len()).map(x), *axis),
        Op::Eval => array::<T>(device, operands[0])?.into(),
        Op::Assign(cuts) => {
            let mut target = array::<T>(device, operands[0])?;
            target.assign(slices(cuts), x(1))?;
            target.into()
        }
        other => panic!("{other:?} changes the type"),
    })
}

fn slices(cuts: &[Cut]) -> Vec<Slice> {
    let slice = |cut: &Cut| match *cut {
        Cut::At(at) => s![at],
        Cut::Range(None, None, step) => s![..;step],
        Cut::Range(Some(start), None, step) => s![start..;step],
        Cut::Range(None, Some(stop), step) => s![..stop;step],
        Cut::Range(Some(start), Some(stop), step) => s![start..stop;step],
    };
    cuts.iter().flat_map(slice).collect()
}

fn gather<T: Native, I: Native + Integer>(op: &Op, operands: &[&Erased]) -> Expr<T> {
    let (x, indices) = (operands[0].typed::<T>(), operands[1].typed::<I>());
    match *op {
        Op::Take(axis) => x.take(axis, indices),
        Op::TakeOr(axis, fill) => x.take_or(axis, indices, T::from_value(fill)),
        Op::TakeAlongAxis(axis) => x.take_along_axis(axis, indices),
        _ => panic!("{op:?} is not a gather"),
    }
}

fn build_map(map: Map, dtype: Dtype, operands: &[&Erased]) -> Erased {
    if Map::ARITHMETIC.contains(&map) {
        with_type!(number T = dtype => erase(arithmetic::<T>(map, operands)))
    } else if Map::COMPARISONS.contains(&map) {
        with_type!(element T = dtype => erase(comparison::<T>(map, operands)))
    } else if Map::INTEGER_ARITHMETIC.contains(&map) {
        with_type!(integer T = dtype => erase(integer_arithmetic::<T>(map, operands)))
    } else if Map::LOGIC.contains(&map) {
        with_type!(bits T = dtype => {
            let x = |at: usize| operands[at].typed::<T>();
            erase(match map {
                Map::And => x(0) & x(1),
                Map::Or => x(0) | x(1),
                Map::Xor => x(0) ^ x(1),
                _ => !x(0),
            })
        })
    } else {
        with_type!(float T = dtype => float_map::<T>(map, operands))
    }
}

fn arithmetic<T: Native + Number>(map: Map, operands: &[&Erased]) -> Expr<T> {
    let x = |at: usize| operands[at].typed::<T>();
    match map {
        Map::Add => x(0) + x(1),
        Map::Sub => x(0) - x(1),
        Map::Mul => x(0) * x(1),
        Map::Neg => -x(0),
        Map::Abs => x(0).abs(),
        Map::Square => x(0).square(),
        Map::Floor => x(0).floor(),
        Map::Ceil => x(0).ceil(),
        Map::Round => x(0).round(),
        Map::Maximum => x(0).maximum(x(1)),
        Map::Minimum => x(0).minimum(x(1)),
        Map::Clip => x(0).clip(x(1), x(2)),
        _ => panic!("{map:?} is not arithmetic"),
    }
}

fn comparison<T: Native>(map: Map, operands: &[&Erased]) -> Expr<bool> {
    let (a, b) = (operands[0].typed::<T>(), operands[1].typed::<T>());
    match map {
        Map::Equal => a.equal(b),
        Map::NotEqual => a.not_equal(b),
        Map::Less => a.less(b),
        Map::LessEqual => a.less_equal(b),
        Map::Greater => a.greater(b),
        Map::GreaterEqual => a.greater_equal(b),
        _ => panic!("{map:?} is not a comparison"),
    }
}

fn integer_arithmetic<T: Native + Integer>(map: Map, operands: &[&Erased]) -> Expr<T> {
    let (a, b) = (operands[0].typed::<T>(), operands[1].typed::<T>());
    match map {
        Map::SafeDivTrunc => a.safe_div_trunc(b),
        Map::SafeRem => a.safe_rem(b),
        Map::Shl => a << b,
        Map::Shr => a >> b,
        _ => panic!("{map:?} is not integer arithmetic"),
    }
}

fn float_map<T: Native + Float>(map: Map, operands: &[&Erased]) -> Erased {
    let x = |at: usize| operands[at].typed::<T>();
    erase(match map {
        Map::IsNan => return erase(x(0).is_nan()),
        Map::IsInfinite => return erase(x(0).is_infinite()),
        Map::IsFinite => return erase(x(0).is_finite()),
        Map::Div => x(0) / x(1),
        Map::SafeDiv => x(0).safe_div(x(1)),
        Map::SafeDivOr => x(0).safe_div_or(x(1), x(2)),
        Map::NanToNum => x(0).nan_to_num(T::from_f64(1.0), T::from_f64(2.0), T::from_f64(-3.0)),
        Map::Sqrt => x(0).sqrt(),
        Map::Exp => x(0).exp(),
        Map::Expm1 => x(0).expm1(),
        Map::Log => x(0).log(),
        Map::Log1p => x(0).log1p(),
        Map::Tanh => x(0).tanh(),
        Map::Sigmoid => x(0).sigmoid(),
        Map::LogSigmoid => x(0).log_sigmoid(),
        Map::Softplus => x(0).softplus(),
        Map::Pow => x(0).pow(x(1)),
        Map::Xlogy => x(0).xlogy(x(1)),
        Map::Logaddexp => x(0).logaddexp(x(1)),
        _ => panic!("{map:?} is not for floats alone"),
    })
}

/// Calls a reduction with its axes kept or dropped.
macro_rules! over {
    ($x:ident.$method:ident($axes:ident, $kept:ident $(, $argument:expr)?)) => {
        if $kept { $x.$method(keep($axes) $(, $argument)?) } else { $x.$method($axes $(, $argument)?) }
    };
}

/// The reductions that every type has.
fn reduce<T: Native>(x: &Expr<T>, how: Reduce, axes: &[isize], kept: bool) -> Option<Erased> {
    Some(match how {
        Reduce::Sum => erase(over!(x.sum(axes, kept))),
        Reduce::Mean => erase(over!(x.mean(axes, kept))),
        Reduce::Min => erase(over!(x.min(axes, kept))),
        Reduce::Max => erase(over!(x.max(axes, kept))),
        Reduce::Argmin => erase(over!(x.argmin(axes, kept))),
        Reduce::Argmax => erase(over!(x.argmax(axes, kept))),
        Reduce::Any => erase(over!(x.any(axes, kept))),
        Reduce::All => erase(over!(x.all(axes, kept))),
        Reduce::Var(ddof) => erase(over!(x.var(axes, kept, ddof))),
        Reduce::Std(ddof) => erase(over!(x.std(axes, kept, ddof))),
        Reduce::MinOr(initial) => erase(over!(x.min_or(axes, kept, T::from_value(initial)))),
        Reduce::MaxOr(initial) => erase(over!(x.max_or(axes, kept, T::from_value(initial)))),
        _ => return None,
    })
}

fn reduce_floats<T: Float>(x: &Expr<T>, how: Reduce, axes: &[isize], kept: bool) -> Expr<T> {
    match how {
        Reduce::Logsumexp => over!(x.logsumexp(axes, kept)),
        Reduce::Nansum => over!(x.nansum(axes, kept)),
        Reduce::Nanmean => over!(x.nanmean(axes, kept)),
        Reduce::Nanmin => over!(x.nanmin(axes, kept)),
        Reduce::Nanmax => over!(x.nanmax(axes, kept)),
        Reduce::Nanvar(ddof) => over!(x.nanvar(axes, kept, ddof)),
        Reduce::Nanstd(ddof) => over!(x.nanstd(axes, kept, ddof)),
        _ => panic!("{how:?} is not for floats alone"),
    }
}

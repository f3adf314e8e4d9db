//! Answers requests from `tests/numpy/check.py`: a JSON line in, a JSON line out.
//!
//! A request names an operation and its arguments. An array is its type, shape and bytes. The
//! answer is an array, or `{"error": message}`.

use bytemuck::CheckedBitPattern;
use evenkeel::{Array, Bits, Device, Element, Expr, Float, Integer, Number};
use evenkeel::{arange, bf16, concat, f16, keep, s, where_};
use serde_json::{Value, from_value, json};

type Outcome<T = Value> = Result<T, Box<dyn std::error::Error>>;

/// An element type that can be read from bytes.
trait Wire: Element + CheckedBitPattern {}
impl<T: Element + CheckedBitPattern> Wire for T {}

struct Request<'a> {
    device: &'a Device,
    operation: &'a str,
    arguments: &'a Value,
    keep: bool,
}

impl Request<'_> {
    fn array<T: Wire>(&self, position: usize) -> Outcome<Array<T>> {
        let argument = &self.arguments[position];
        let bytes: Vec<u8> = from_value(argument["bytes"].clone())?;
        let shape: Vec<usize> = from_value(argument["shape"].clone())?;
        let elements = bytes.chunks(size_of::<T>());
        let values: Vec<T> = elements
            .map(bytemuck::checked::pod_read_unaligned)
            .collect();
        Ok(Array::from_slice(self.device, &values, shape)?)
    }

    fn scalar<T: Wire>(&self, position: usize) -> Outcome<T> {
        Ok(self.array::<T>(position)?.item()?)
    }

    fn integer(&self, position: usize) -> Outcome<isize> {
        Ok(from_value(self.arguments[position].clone())?)
    }

    fn count(&self, position: usize) -> Outcome<usize> {
        Ok(self.integer(position)?.try_into()?)
    }

    fn list(&self, position: usize) -> Outcome<Vec<isize>> {
        Ok(from_value(self.arguments[position].clone())?)
    }
}

fn answer<T: Element>(result: impl Into<Expr<T>>) -> Outcome {
    let result = result.into().eval()?;
    Ok(json!({
        "type": std::any::type_name::<T>().rsplit("::").next(),
        "shape": result.shape(),
        "bytes": bytemuck::cast_slice::<T, u8>(&result.to_vec()?),
    }))
}

/// Returns the answer if the request is for one of these methods, each called with `arguments`.
macro_rules! methods {
    ($request:ident, $a:ident, $arguments:tt: $($name:ident)*) => {$(
        if $request.operation == stringify!($name) {
            return answer($a.$name $arguments);
        }
    )*};
}

/// Likewise for reductions, whose first argument is the axes.
macro_rules! reductions {
    ($request:ident, $a:ident, ($($rest:expr)?):) => {};
    ($request:ident, $a:ident, ($($rest:expr)?): $name:ident $($others:ident)*) => {
        if $request.operation == stringify!($name) {
            let axes = $request.list(1)?;
            return match $request.keep {
                true => answer($a.$name(keep(axes) $(, $rest)?)),
                false => answer($a.$name(axes $(, $rest)?)),
            };
        }
        reductions!($request, $a, ($($rest)?): $($others)*);
    };
}

fn cast<T: Wire>(r: &Request, a: Array<T>) -> Outcome {
    macro_rules! casts {
        ($($type:ident)*) => {
            match r.arguments[1].as_str() {
                $(Some(stringify!($type)) => answer(a.cast::<$type>()),)*
                other => Err(format!("no type is named {other:?}").into()),
            }
        };
    }
    casts!(f32 f64 f16 bf16 i32 i64 u32 u8 bool)
}

fn element<T: Wire>(r: &Request, mut a: Array<T>) -> Outcome {
    methods!(r, a, (r.array::<T>(1)?): equal not_equal less less_equal greater greater_equal);
    reductions!(r, a, (): sum mean min max argmin argmax any all);
    reductions!(r, a, (r.count(2)?): var std);
    reductions!(r, a, (r.scalar::<T>(2)?): min_or max_or);
    methods!(r, a, (): transpose);
    methods!(r, a, (r.list(1)?): reshape permute);
    methods!(r, a, (r.integer(1)?): expand_dims);
    methods!(r, a, (r.integer(1)?, r.array::<i64>(2)?): take take_along_axis);
    match r.operation {
        "cast" => cast(r, a),
        "where_" => answer(where_(r.array::<bool>(2)?, a, r.array::<T>(1)?)),
        "broadcast_to" => answer(a.broadcast_to(r.array::<T>(1)?.shape())),
        "repeat" => answer(a.repeat(r.count(1)?, r.integer(2)?)),
        "concat" => answer(concat([a, r.array(1)?], r.integer(2)?)),
        "take_or" => answer(a.take_or(r.integer(1)?, r.array::<i64>(2)?, r.scalar::<T>(3)?)),
        "index" => answer(a.slice(s![.., r.integer(1)?])),
        "slice" => answer(a.slice(s![.., r.integer(1)?..r.integer(2)?;r.integer(3)?])),
        "assign" => {
            let (start, stop, step) = (r.integer(1)?, r.integer(2)?, r.integer(3)?);
            a.assign(s![.., start..stop;step], r.array::<T>(4)?)?;
            answer(a)
        }
        "update" => {
            a.update(|old| old.transpose())?;
            answer(a)
        }
        other => Err(format!("the runner has no {other} for this type").into()),
    }
}

fn number<T: Number + Wire>(r: &Request, mut a: Array<T>) -> Outcome {
    methods!(r, a, (): abs square floor ceil round);
    methods!(r, a, (r.array::<T>(1)?): maximum minimum);
    match r.operation {
        "add" => answer(&a + r.array::<T>(1)?),
        "sub" => answer(&a - r.array::<T>(1)?),
        "mul" => answer(&a * r.array::<T>(1)?),
        "neg" => answer(-&a),
        "clip" => answer(a.clip(r.array::<T>(1)?, r.array::<T>(2)?)),
        "arange" => answer(arange::<T>(r.device, a.len())),
        "scatter_add" => {
            a.scatter_add(r.integer(1)?, r.array::<i64>(2)?, r.array::<T>(3)?)?;
            answer(a)
        }
        _ => element(r, a),
    }
}

fn float<T: Float + Wire>(r: &Request, a: Array<T>) -> Outcome {
    methods!(r, a, (): exp expm1 log log1p sqrt tanh sigmoid log_sigmoid softplus);
    methods!(r, a, (): is_nan is_infinite is_finite);
    methods!(r, a, (r.array::<T>(1)?): safe_div xlogy pow logaddexp);
    methods!(r, a, (r.integer(1)?): softmax log_softmax);
    reductions!(r, a, (): logsumexp nansum nanmean nanmin nanmax);
    reductions!(r, a, (r.count(2)?): nanvar nanstd);
    match r.operation {
        "div" => answer(&a / r.array::<T>(1)?),
        "safe_div_or" => answer(a.safe_div_or(r.array::<T>(1)?, r.scalar::<T>(2)?)),
        "nan_to_num" => {
            answer(a.nan_to_num(r.scalar::<T>(1)?, r.scalar::<T>(2)?, r.scalar::<T>(3)?))
        }
        _ => number(r, a),
    }
}

fn integer<T: Integer + Wire>(r: &Request, a: Array<T>) -> Outcome {
    methods!(r, a, (r.array::<T>(1)?): safe_div_trunc safe_rem);
    match r.operation {
        "shl" => answer(&a << r.array::<T>(1)?),
        "shr" => answer(&a >> r.array::<T>(1)?),
        _ => bits(r, a, number),
    }
}

/// Answers `& | ^ !`, and hands anything else to `next`.
fn bits<T: Bits + Wire>(
    r: &Request,
    a: Array<T>,
    next: fn(&Request, Array<T>) -> Outcome,
) -> Outcome {
    match r.operation {
        "and" => answer(&a & r.array::<T>(1)?),
        "or" => answer(&a | r.array::<T>(1)?),
        "xor" => answer(&a ^ r.array::<T>(1)?),
        "not" => answer(!&a),
        _ => next(r, a),
    }
}

fn respond(r: &Request) -> Outcome {
    match r.arguments[0]["type"].as_str() {
        Some("f32") => float::<f32>(r, r.array(0)?),
        Some("f64") => float::<f64>(r, r.array(0)?),
        Some("f16") => float::<f16>(r, r.array(0)?),
        Some("bf16") => float::<bf16>(r, r.array(0)?),
        Some("i32") => integer::<i32>(r, r.array(0)?),
        Some("i64") => integer::<i64>(r, r.array(0)?),
        Some("u32") => integer::<u32>(r, r.array(0)?),
        Some("u8") => integer::<u8>(r, r.array(0)?),
        Some("bool") => bits::<bool>(r, r.array(0)?, element),
        other => Err(format!("no type is named {other:?}").into()),
    }
}

fn main() -> Outcome<()> {
    let device = Device::best()?;
    println!("{}", json!({ "device": device.to_string() }));
    for line in std::io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let response = respond(&Request {
            device: &device,
            operation: request["operation"].as_str().ok_or("no operation")?,
            arguments: &request["arguments"],
            keep: request["keep"] == true,
        });
        match response {
            Ok(array) => println!("{array}"),
            // Only evenkeel's own errors are answers: any other is a fault in the request.
            Err(error) if error.is::<evenkeel::Error>() => {
                println!("{}", json!({ "error": error.to_string() }));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

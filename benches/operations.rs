//! Every public operation, type and layout, at a small and a large size, on each device.
//!
//! Names are `device/operation/type_size`. Throughput counts the bytes read and written.

mod common;

use criterion::{BenchmarkGroup, BenchmarkId, Throughput, measurement::WallTime};
use evenkeel::{Array, Bits, Device, Element, Expr, Float, Integer, Number, Result};
use evenkeel::{arange, bf16, concat, eval, f16, keep, normal, s, uniform, where_};
use std::cell::RefCell;

const SMALL_SIDES: [usize; 2] = [33, 31];
const LARGE_COLUMNS: usize = 4099;
const LARGE_BYTES: usize = 64 << 20;

macro_rules! unary {
    ($suite:expr; $($name:ident)*) => {
        $suite.table(&[$((stringify!($name), 1.0, |x| x.a.$name())),*])
    };
}

macro_rules! binary {
    ($suite:expr; $($name:ident)*) => {
        $suite.table(&[$((stringify!($name), 2.0, |x| x.a.$name(&x.b))),*])
    };
}

/// Each reduction over the whole matrix, along its rows and down its columns.
macro_rules! reductions {
    ($suite:expr; $($name:ident($($ddof:literal)?))*) => {$(
        $suite.table(&[
            (stringify!($name), 1.0, |x| x.a.$name(.. $(, $ddof)?)),
            (concat!(stringify!($name), "_rows"), 1.0, |x| x.a.$name(1 $(, $ddof)?)),
            (concat!(stringify!($name), "_columns"), 1.0, |x| x.a.$name(0 $(, $ddof)?)),
        ]);
    )*};
}

/// Operands of one type and size.
struct Operands<T: Element> {
    device: Device,
    rows: usize,
    columns: usize,
    len: usize,
    /// Matrices of values in [0, 4), so that no function leaves its domain.
    a: Array<T>,
    b: Array<T>,
    mask: Array<bool>,
    row: Array<T>,
    column: Array<T>,
    /// One random row number for each row.
    row_indices: Array<i32>,
    /// A matrix of random column numbers.
    column_indices: Array<i32>,
    scalar: T,
}

impl<T: Element> Operands<T> {
    fn new(device: &Device, [rows, columns]: [usize; 2]) -> Result<Self> {
        let below = |end: f32, seed, shape: &[usize]| uniform::<f32>(device, seed, shape) * end;
        let values = |seed, shape: &[usize]| below(4.0, seed, shape).cast::<T>().eval();
        let sides = &[rows, columns];
        Ok(Self {
            device: device.clone(),
            rows,
            columns,
            len: rows * columns,
            a: values(1, sides)?,
            b: values(2, sides)?,
            mask: below(1.0, 3, sides).less(0.5f32).eval()?,
            row: values(4, &[columns])?,
            column: values(5, &[rows, 1])?,
            row_indices: below((rows - 1) as f32, 6, &[rows]).cast().eval()?,
            column_indices: below((columns - 1) as f32, 7, sides).cast().eval()?,
            scalar: Expr::from(2i32).cast::<T>().item()?,
        })
    }

    /// As much of `a` as fills a shape that ends in `inner`.
    fn reshaped(&self, inner: &[usize]) -> Expr<T> {
        let inner_len: usize = inner.iter().product();
        let outer = self.len / inner_len;
        let flat = self.a.reshape([-1]).slice(s![..outer * inner_len]);
        flat.reshape([&[outer], inner].concat())
    }
}

/// A name, the bytes read in units of `a`, and the expression.
type Entry<T, U> = (&'static str, f64, fn(&Operands<T>) -> Expr<U>);

/// The benchmarks of one type and size.
struct Suite<'a, 'b, T: Element> {
    group: RefCell<&'a mut BenchmarkGroup<'b, WallTime>>,
    parameter: String,
    operands: Operands<T>,
}

impl<T: Element> Suite<'_, '_, T> {
    /// Times `call`, which moves `passes` times the bytes of `a`.
    fn call<R>(&self, name: &str, passes: f64, mut call: impl FnMut(&Operands<T>) -> Result<R>) {
        let x = &self.operands;
        let bytes = passes * (x.len * size_of::<T>()) as f64;
        self.group
            .borrow_mut()
            .throughput(Throughput::BytesDecimal(bytes as u64))
            .bench_function(BenchmarkId::new(name, &self.parameter), |bencher| {
                common::time(bencher, &x.device, || call(x));
            });
    }

    fn table<U: Element>(&self, entries: &[Entry<T, U>]) {
        for &(name, reads, build) in entries {
            let shape = build(&self.operands).infer_shape().expect(name);
            let written = shape.iter().product::<usize>() * size_of::<U>();
            let writes = written as f64 / (self.operands.len * size_of::<T>()) as f64;
            self.call(name, reads + writes, |x| build(x).eval());
        }
    }

    /// The bytes of a matrix of `U`, in units of `a`.
    fn matrix_of<U>() -> f64 {
        size_of::<U>() as f64 / size_of::<T>() as f64
    }

    fn elements(&self) -> Result<&Self> {
        self.selections();
        self.casts();
        self.reductions();
        self.layouts();
        self.transfers()?;
        Ok(self)
    }

    fn selections(&self) {
        self.table(&[
            ("equal", 2.0, |x| x.a.equal(&x.b)),
            ("not_equal", 2.0, |x| x.a.not_equal(&x.b)),
            ("less", 2.0, |x| x.a.less(&x.b)),
            ("less_equal", 2.0, |x| x.a.less_equal(&x.b)),
            ("greater", 2.0, |x| x.a.greater(&x.b)),
            ("greater_equal", 2.0, |x| x.a.greater_equal(&x.b)),
        ]);
        let (masked, indexed) = (2.0 + Self::matrix_of::<bool>(), Self::matrix_of::<i32>());
        self.table(&[
            ("where", masked, |x| where_(&x.mask, &x.a, &x.b)),
            ("take_rows", 1.0, |x| x.a.take(0, &x.row_indices)),
            ("take_or_rows", 1.0, |x| {
                x.a.take_or(0, &x.row_indices, x.scalar)
            }),
            ("take_elements", indexed, |x| {
                x.row.take(0, &x.column_indices)
            }),
            ("take_along_axis", 1.0 + indexed, |x| {
                x.a.take_along_axis(1, &x.column_indices)
            }),
            ("take_rows_then_max", 1.0, |x| {
                x.a.take(0, &x.row_indices).max(1)
            }),
        ]);
    }

    fn casts(&self) {
        macro_rules! casts {
            ($($type:ident)*) => {$(
                let name = concat!("cast_to_", stringify!($type));
                self.table(&[(name, 1.0, |x| x.a.cast::<$type>())]);
            )*};
        }
        casts!(f32 f64 f16 bf16 i32 i64 u32 u8 bool);
    }

    fn reductions(&self) {
        reductions!(self; sum() mean() min() max() argmin() argmax() any() all() var(0) std(1));
        self.table(&[
            ("max_or", 1.0, |x| x.a.max_or(1, x.scalar)),
            ("min_or", 1.0, |x| x.a.min_or(1, x.scalar)),
        ]);
        self.table(&[
            ("sum_short_rows", 1.0, |x| x.reshaped(&[3]).sum(1)),
            ("sum_rows_of_50", 1.0, |x| x.reshaped(&[50]).sum(1)),
            ("sum_few_columns", 1.0, |x| x.reshaped(&[3]).sum(0)),
            ("sum_few_rows", 1.0, |x| x.reshaped(&[x.len / 3]).sum(1)),
            ("sum_short_columns", 1.0, |x| {
                x.reshaped(&[x.len / 3]).sum(0)
            }),
            ("sum_middle_axis", 1.0, |x| x.reshaped(&[17, 19]).sum(1)),
            ("sum_outer_axes", 1.0, |x| x.reshaped(&[17, 19]).sum([0, 2])),
            ("sum_transposed", 1.0, |x| x.a.transpose().sum(1)),
            ("sum_stepped", 1.0, |x| x.a.slice(s![.., ..;2]).sum(..)),
        ]);
        self.call("eval_min_max_mean", 1.0, |x| {
            eval((&x.a.min(0), &x.a.max(0), &x.a.mean(0)))
        });
    }

    /// Each view is the operand of a `where_`, which every type has and no view can skip.
    fn layouts(&self) {
        fn used<T: Element>(x: &Operands<T>, view: Expr<T>) -> Expr<T> {
            where_(view.less(x.scalar), &view, x.scalar)
        }
        self.table(&[
            ("contiguous", 1.0, |x| used(x, x.a.reshape([-1]))),
            ("misaligned", 1.0, |x| {
                used(x, x.a.reshape([-1]).slice(s![1..]))
            }),
            ("cropped", 1.0, |x| used(x, x.a.slice(s![1.., 1..]))),
            ("stepped", 1.0, |x| used(x, x.a.slice(s![.., ..;2]))),
            ("reversed", 1.0, |x| used(x, x.a.slice(s![.., ..;-1]))),
            ("transpose", 1.0, |x| used(x, x.a.transpose())),
            ("transpose_skinny", 1.0, |x| {
                used(x, x.reshaped(&[3]).transpose())
            }),
            ("permute", 1.0, |x| {
                used(x, x.reshaped(&[17, 19]).permute([0, 2, 1]))
            }),
            ("reshape_transposed", 1.0, |x| {
                used(x, x.a.transpose().reshape([-1]))
            }),
            ("broadcast_row", 0.0, |x| {
                used(x, x.row.broadcast_to(x.a.shape()))
            }),
            ("broadcast_column", 0.0, |x| {
                used(x, x.column.broadcast_to(x.a.shape()))
            }),
            ("repeat_rows", 1.0, |x| used(x, x.a.repeat(2, 0))),
            ("repeat_columns", 1.0, |x| used(x, x.a.repeat(2, 1))),
            ("concat_rows", 2.0, |x| concat([&x.a, &x.b], 0)),
            ("concat_columns", 2.0, |x| concat([&x.a, &x.b], 1)),
        ]);
    }

    fn transfers(&self) -> Result<()> {
        let mut host = self.operands.a.to_vec()?;
        let mut target = Array::zeros(&self.operands.device, self.operands.a.shape())?;
        let on_cpu = self.operands.a.to_device(&Device::cpu())?;
        self.call("zeros", 1.0, |x| Array::<T>::zeros(&x.device, [x.len]));
        self.call("full", 1.0, |x| Array::full(&x.device, x.scalar, [x.len]));
        self.call("from_slice", 1.0, |x| {
            Array::from_slice(&x.device, &host, [x.len])
        });
        self.call("to_vec", 1.0, |x| x.a.to_vec());
        self.call("copy_from_slice", 1.0, |_| target.copy_from_slice(&host));
        self.call("copy_to_slice", 1.0, |x| x.a.copy_to_slice(&mut host));
        self.call("max_item", 1.0, |x| x.a.max(..).item());
        if self.operands.device.is_cuda() {
            self.call("to_device_up", 1.0, |x| on_cpu.to_device(&x.device));
            self.call("to_device_down", 1.0, |x| x.a.to_device(&Device::cpu()));
        }
        let (rows, columns) = (self.operands.rows as f64, self.operands.columns as f64);
        self.call("assign", 2.0, |x| target.assign(s![..], &x.a));
        self.call("assign_row", 2.0 / rows, |x| target.assign(s![1], &x.row));
        self.call("assign_column", 2.0 / columns, |x| {
            target.assign(s![.., 1..2], &x.column)
        });
        self.call("update", 3.0, |x| {
            target.update(|old| where_(old.less(&x.a), &x.a, old))
        });
        Ok(())
    }
}

impl<T: Number> Suite<'_, '_, T> {
    fn numbers(&self) -> Result<&Self> {
        self.table(&[
            ("add", 2.0, |x| &x.a + &x.b),
            ("add_scalar", 1.0, |x| &x.a + x.scalar),
            ("add_row", 1.0, |x| &x.a + &x.row),
            ("add_column", 1.0, |x| &x.a + &x.column),
            ("add_short_row", 1.0, |x| {
                x.reshaped(&[3]) + x.row.slice(s![..3])
            }),
            ("sub", 2.0, |x| &x.a - &x.b),
            ("mul", 2.0, |x| &x.a * &x.b),
            ("neg", 1.0, |x| -&x.a),
            ("clip", 1.0, |x| x.a.clip(x.scalar, &x.row)),
            ("sub_row_max", 1.0, |x| &x.a - x.a.max(keep(1))),
            ("arange", 0.0, |x| arange(&x.device, x.len)),
        ]);
        unary!(self; abs square floor ceil round);
        binary!(self; maximum minimum);

        let x = &self.operands;
        let mut target = Array::<T>::zeros(&x.device, x.a.shape())?;
        let mut bins = Array::<T>::zeros(&x.device, [x.columns])?;
        let first_bin = Array::<i32>::zeros(&x.device, [x.len])?;
        let indexed = 1.0 + Self::matrix_of::<i32>();
        self.call("scatter_add_rows", 3.0, |x| {
            target.scatter_add(0, &x.row_indices, &x.a)
        });
        self.call("scatter_add_one_row", 3.0 / x.rows as f64, |x| {
            target.scatter_add(0, x.row_indices.slice(s![..1]), &x.row)
        });
        self.call("scatter_add_elements", indexed, |x| {
            bins.scatter_add(0, x.column_indices.reshape([-1]), x.a.reshape([-1]))
        });
        self.call("scatter_add_one_bin", indexed, |x| {
            bins.scatter_add(0, &first_bin, x.a.reshape([-1]))
        });
        Ok(self)
    }
}

impl<T: Float> Suite<'_, '_, T> {
    fn floats(&self) {
        unary!(self; exp expm1 log log1p sqrt tanh sigmoid log_sigmoid softplus);
        unary!(self; is_nan is_infinite is_finite);
        binary!(self; safe_div xlogy pow logaddexp);
        reductions!(self; logsumexp() nansum() nanmean() nanmin() nanmax() nanvar(0) nanstd(1));
        self.table(&[
            ("div", 2.0, |x| &x.a / &x.b),
            ("safe_div_or", 2.0, |x| x.a.safe_div_or(&x.b, x.scalar)),
            ("nan_to_num", 1.0, |x| {
                x.a.nan_to_num(x.scalar, x.scalar, x.scalar)
            }),
            ("softmax_rows", 1.0, |x| x.a.softmax(1)),
            ("softmax_short_rows", 1.0, |x| x.reshaped(&[10]).softmax(1)),
            ("softmax_long_rows", 1.0, |x| {
                x.reshaped(&[x.len / 3]).softmax(1)
            }),
            ("softmax_columns", 1.0, |x| x.a.softmax(0)),
            ("log_softmax_rows", 1.0, |x| x.a.log_softmax(1)),
            ("standardise_rows", 1.0, |x| {
                (&x.a - x.a.mean(keep(1))) / x.a.std(keep(1), 0)
            }),
            ("uniform", 0.0, |x| uniform(&x.device, 1, [x.len])),
            ("normal", 0.0, |x| normal(&x.device, 1, [x.len])),
        ]);
        self.call("explain_nan", 2.0, |x| (&x.a - &x.b).sqrt().explain_nan());
    }
}

impl<T: Bits> Suite<'_, '_, T> {
    fn bits(&self) {
        self.table(&[
            ("and", 2.0, |x| &x.a & &x.b),
            ("or", 2.0, |x| &x.a | &x.b),
            ("xor", 2.0, |x| &x.a ^ &x.b),
            ("not", 1.0, |x| !&x.a),
        ]);
    }
}

impl<T: Integer> Suite<'_, '_, T> {
    fn integers(&self) {
        binary!(self; safe_div_trunc safe_rem);
        self.bits();
        self.table(&[
            ("shl", 2.0, |x| &x.a << &x.b),
            ("shr", 2.0, |x| &x.a >> &x.b),
        ]);
    }
}

fn each_size<T: Element>(
    group: &mut BenchmarkGroup<WallTime>,
    device: &Device,
    benchmarks: fn(&Suite<T>) -> Result<()>,
) -> Result<()> {
    let large_rows = (LARGE_BYTES / size_of::<T>() / LARGE_COLUMNS) | 1;
    let type_name = std::any::type_name::<T>().rsplit("::").next();
    for (size, sides) in [
        ("small", SMALL_SIDES),
        ("large", [large_rows, LARGE_COLUMNS]),
    ] {
        benchmarks(&Suite {
            group: RefCell::new(group),
            parameter: format!("{}_{size}", type_name.unwrap_or_default()),
            operands: Operands::new(device, sides)?,
        })?;
    }
    Ok(())
}

fn floats<T: Float>(suite: &Suite<T>) -> Result<()> {
    suite.elements()?.numbers().map(Suite::floats)
}

fn integers<T: Integer>(suite: &Suite<T>) -> Result<()> {
    suite.elements()?.numbers().map(Suite::integers)
}

fn masks(suite: &Suite<bool>) -> Result<()> {
    suite.elements().map(Suite::bits)
}

fn main() -> Result<()> {
    let mut criterion = common::criterion();
    for device in &common::devices()? {
        let group = &mut common::group(&mut criterion, device);
        each_size::<f32>(group, device, floats)?;
        each_size::<f64>(group, device, floats)?;
        each_size::<f16>(group, device, floats)?;
        each_size::<bf16>(group, device, floats)?;
        each_size::<i32>(group, device, integers)?;
        each_size::<i64>(group, device, integers)?;
        each_size::<u32>(group, device, integers)?;
        each_size::<u8>(group, device, integers)?;
        each_size::<bool>(group, device, masks)?;
    }
    criterion.final_summary();
    Ok(())
}

//! Reaches each kind of loop of the CPU device with as little data as it can, for Miri and valgrind:
//!
//! ```text
//! EVENKEEL_THREADS=2 MIRIFLAGS='-Zmiri-permissive-provenance -Zmiri-ignore-leaks -Zmiri-env-forward=EVENKEEL_THREADS' \
//!     cargo +nightly miri test --test runtime loops::
//! ```
//!
//! Addresses are integers, as they are on a GPU, and the helper threads outlive `main`.

use evenkeel::{
    Array, Device, Element, Expr, Result, arange, concat, f16, keep, s, uniform, where_,
};

use crate::harness::vector;

/// `at % 7` for each position.
fn data<T: Element + From<u8>>(shape: &[usize]) -> Array<T> {
    let len = shape.iter().product::<usize>();
    let mut values = [0, 1, 2, 3, 4, 5, 6].map(T::from).repeat(len.div_ceil(7));
    values.truncate(len);
    Array::from_slice(&Device::cpu(), &values, shape).unwrap()
}

/// Checks every element, which also shows that it was written. Memory that is not from the pool is
/// known to the checker as uninitialised.
#[track_caller]
fn check<T: Element>(x: &Expr<T>, expected: impl Fn(usize) -> T) {
    Device::cpu().trim().unwrap();
    for (at, value) in x.eval().unwrap().to_vec().unwrap().into_iter().enumerate() {
        assert_eq!(value, expected(at), "at {at}");
    }
}

fn value(at: usize) -> i32 {
    (at % 7) as i32
}

#[test]
fn maps_and_sources() {
    let (x, cpu) = (data::<i32>(&[3, 13]), Device::cpu());
    check(&where_(x.greater(2), 1 - &x, data::<i32>(&[13])), |at| {
        if value(at) > 2 {
            1 - value(at)
        } else {
            value(at % 13)
        }
    });
    check(&(x.cast::<f32>().cast::<f16>() + f16::ONE).cast(), |at| {
        value(at) + 1
    });
    check(
        &(data::<f16>(&[43]).square().sqrt() + f16::ONE).cast(),
        |at| value(at) + 1,
    );
    check(&x.cast::<f64>().exp().log().round().cast(), value);
    check(
        &(arange::<i64>(&cpu, 6).reshape([2, 3]).transpose()),
        |at| [0, 3, 1, 4, 2, 5][at],
    );
    check(&uniform::<f32>(&cpu, 1, [9]).less(1.0), |_| true);
    check(&(data::<u8>(&[4200]) + 1).not_equal(1), |at| value(at) != 0);
}

#[test]
fn rows_in_blocks() {
    for width in [17, 41] {
        let (column, row) = (data::<f32>(&[3, 1]), data::<f32>(&[width]));
        let gap = |at: usize| value(at / width) - value(at % width);
        check(&column.less(&row), |at| gap(at) < 0);
        check(&((&column - &row) * 2.0), |at| 2.0 * gap(at) as f32);
        check(&where_(column.equal(&row), &row, 0.0), |at| {
            if gap(at) == 0 {
                value(at % width) as f32
            } else {
                0.0
            }
        });
        check(&row.exp().log().round(), |at| value(at) as f32);
        let positives = (0..width).filter(|&at| value(at) > 0).count();
        check(&row.greater(0.0).sum(..), |_| positives as i64);
        check(&row.nansum(..), |_| {
            (0..width).map(value).sum::<i32>() as f32
        });
    }
    let points = data::<i32>(&[9, 2]);
    check(&(points.expand_dims(1) - &points), |at| {
        value(at / 18 * 2 + at % 2) - value(at % 18)
    });
}

#[test]
fn copies() {
    fn of<T: Element + From<u8>>() {
        let at = |position| T::from(value(position) as u8);
        for (rows, columns) in [(3, 5), (2, 35), (35, 3), (33, 18)] {
            let x = data::<T>(&[rows, columns]);
            check(&x.transpose(), |to| at(to % rows * columns + to / rows));
            check(&x.slice(s![..;-1, ..;-1]), |to| at(rows * columns - 1 - to));
            check(&x.slice(s![.., 1..]), |to| at(to + 1 + to / (columns - 1)));
            check(&x.slice(s![.., 1]).repeat(3, 0), |to| {
                at(to / 3 * columns + 1)
            });
        }
        for step in 2..=5 {
            check(&data::<T>(&[45]).slice(s![..;step]), |to| at(to * step));
            check(&data::<T>(&[step]).broadcast_to([9, step]), |to| {
                at(to % step)
            });
            let x = data::<T>(&[step, 9]);
            check(&x.transpose(), |to| at(to % step * 9 + to / step));
        }
        let cube = data::<T>(&[3, 3, 3]).slice(s![1.., 1.., 1..]);
        check(&cube, |to| at(13 + to / 4 * 9 + to / 2 % 2 * 3 + to % 2));
        check(&data::<T>(&[2]).repeat(33, 0), |to| at(to / 33));
        let x = data::<T>(&[7]);
        check(&concat([&x, &x], 0), at);
        check(&x.broadcast_to([3, 7]), at);
    }
    of::<u8>();
    of::<f16>();
    of::<f32>();
    of::<f64>();
}

#[test]
fn a_staged_transpose() {
    let (x, y) = (data::<i64>(&[9, 530]), data::<i64>(&[530, 9]));
    check(&(x + y.transpose()), |at| {
        (value(at) + value(at % 530 * 9 + at / 530)).into()
    });
}

#[test]
fn reductions() {
    for (rows, columns) in [(5, 3), (3, 70), (70, 3), (35, 37), (2, 1100)] {
        let x = data::<f32>(&[rows, columns]);
        let row = |row| (0..columns).map(move |column| value(row * columns + column));
        let column = |column| (0..rows).map(move |row| value(row * columns + column));
        check(&(&x + 0.0).sum(1), |at| row(at).sum::<i32>() as f32);
        check(&x.sum(0), |at| column(at).sum::<i32>() as f32);
        check(&x.argmin(0), |at| column(at).zip(0..).min().unwrap().1);
        check(&x.greater(5.0).any(..), |_| true);
    }
    let x = data::<f32>(&[3, 35]);
    check(&x.var(1, 0), |_| 4.0);
    check(&x.nanmax(1), |_| 6.0);
    check(&x.cast::<f64>().mean(1), |_| 3.0);
    check(&x.slice(s![0, ..3]).argmax(..), |_| 2);
    check(&x.logsumexp(0).is_finite(), |_| true);
    check(&(&x - x.mean(keep(1))), |at| value(at) as f32 - 3.0);
    check(&x.softmax(0), |_| 1.0 / 3.0);
}

#[test]
fn gathers_and_writes() -> Result<()> {
    let cpu = Device::cpu();
    let (x, picks) = (data::<i32>(&[3, 4]), vector(&cpu, &[2, 0]));
    check(&x.take(0, &picks), |at| value((at + 8) % 12));
    check(&x.take(1, &picks), |at| value(at / 2 * 4 + 2 - at % 2 * 2));
    check(&x.take_or(0, &picks + 3, -1), |_| -1);
    assert!(x.take(0, &picks - 1).eval().is_err());

    let mut bins = Array::<f32>::zeros(&cpu, [2])?;
    bins.scatter_add(0, data::<i32>(&[70]).minimum(1), 1.0)?;
    check(&bins, |at| [10., 60.][at]);
    for len in [3, 70] {
        let mut y = data::<f32>(&[len, 2]);
        let old = y.clone();
        y.scatter_add(0, vector(&cpu, &[2, 0, 2]), 1.0)?;
        y.assign(s![1], old.slice(s![1]) + 5.0)?;
        check(&(y - old), |at| *[1., 5., 2.].get(at / 2).unwrap_or(&0.));
    }
    let mut y = data::<u8>(&[3]);
    y.copy_from_slice(&[7, 8, 9])?;
    let mut back = [0; 3];
    y.copy_to_slice(&mut back)?;
    assert_eq!(back, [7, 8, 9]);
    Ok(())
}

/// Integer division counts as costly, so that few elements make several tasks.
#[test]
fn several_threads() -> Result<()> {
    const LEN: usize = 7 * 900;
    let costly = (0..4).fold(Expr::from(data::<i32>(&[LEN])), |x, _| x.safe_rem(7));
    check(&costly, value);
    check(&costly.sum(..), |_| 3 * LEN as i64);
    let mut bins = Array::<i64>::zeros(&Device::cpu(), [7])?;
    bins.scatter_add(0, costly, 1)?;
    check(&bins, |_| LEN as i64 / 7);
    let long = data::<u8>(&[600_000]);
    check(&long.slice(s![-7..]), |at| value(600_000 - 7 + at) as u8);
    Ok(())
}

#[test]
#[cfg_attr(miri, ignore = "streaming stores are inline assembly, and need 16 MiB")]
fn streaming_stores() {
    const LEN: usize = (2 << 20) + 3;
    check(&(data::<i64>(&[LEN]) + 1), |at| i64::from(value(at)) + 1);
}

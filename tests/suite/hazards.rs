//! Inputs that have broken other array libraries.

use std::thread;

use evenkeel::{Array, Device, Element, Expr, Result, arange, bf16, f16, normal, s, where_};

use crate::harness::{array, assert_close, assert_fails, assert_values, cost, vector};

on_each_device!(
    recycled_memory_never_shows,
    softplus_and_sigmoid_do_not_overflow_inside,
    a_long_column_mean_does_not_stall,
    a_half_precision_sum_does_not_stall,
    one_crowded_bin_does_not_stall,
    a_mean_does_not_overflow_on_the_way,
    variance_does_not_cancel,
    a_sum_has_the_same_bits_every_time,
    extremes_do_not_drop_a_nan,
    an_empty_axis_broadcasts_only_with_one,
    select_is_not_arithmetic,
    the_mask_broadcasts_too,
    safe_division_is_total,
    non_finite_floats_cast_alike_everywhere,
    #[ignore = "needs 2 GiB"]
    argmax_counts_past_31_bits,
    #[ignore = "needs 4 GiB"]
    more_than_2_to_the_32_elements_work,
    an_overflowing_size_is_an_error,
    a_misaligned_half_slice_loads,
    an_assignment_may_read_its_transposed_target,
    a_thousand_operands_fit_one_expression,
    shared_subexpressions_are_not_expanded,
    a_deep_expression_does_not_overflow_the_stack,
    a_long_step_compiles_on_a_small_stack,
    hundreds_of_scalars_may_follow_a_reduction,
);
on_each_device!(
    alone: an_empty_result_launches_nothing,
    arrays_move_between_threads,
    each_call_sees_all_that_the_one_before_wrote,
);

const NAN: f32 = f32::NAN;

fn recycled_memory_never_shows(device: &Device) -> Result<()> {
    drop(vector(device, &[NAN; 1024]));
    assert_values(
        &(Array::<f32>::zeros(device, [1024])? * 0.0 + 1.0),
        &[1.0; 1024],
    );
    Ok(())
}

fn softplus_and_sigmoid_do_not_overflow_inside(device: &Device) -> Result<()> {
    assert_values(
        &vector(device, &[20f32, 50.0, 100.0]).softplus(),
        &[20.0, 50.0, 100.0],
    );
    let x = vector(device, &[89f32, 3212.5, -1662.7, 0.0, -0.5]);
    assert_values(&x.sigmoid(), &[1.0, 1.0, 0.0, 0.5, 0.37754067]);
    Ok(())
}

fn a_long_column_mean_does_not_stall(device: &Device) -> Result<()> {
    assert_values(
        &Array::full(device, 1f32, [20_000_000, 2])?.mean(0),
        &[1.0, 1.0],
    );
    Ok(())
}

fn a_half_precision_sum_does_not_stall(device: &Device) -> Result<()> {
    assert_values(
        &Array::full(device, f16::ONE, [4096, 2])?.sum(0),
        &[f16::from_f32(4096.0); 2],
    );
    Ok(())
}

/// A GPU starts a launch while the one before runs, and here each writes what that one read.
fn each_call_sees_all_that_the_one_before_wrote(device: &Device) -> Result<()> {
    // Poison would come between the launches.
    device.set_poison(false);
    for (len, turns) in [(1000, 100), (100_003, 10)] {
        let mut x = arange::<i32>(device, len).eval()?;
        for _ in 0..turns {
            x = (x.slice(s![..;-1]) + 1).eval()?;
            x = (&x + x.min(..)).eval()?;
            x = (&x - x.min(..).safe_div_trunc(2)).eval()?;
        }
        assert_values(&x, &(turns..turns + len as i32).collect::<Vec<_>>());
    }
    Ok(())
}

fn one_crowded_bin_does_not_stall(device: &Device) -> Result<()> {
    let mut bins = Array::<f32>::zeros(device, [1])?;
    bins.scatter_add(0, Array::<i32>::zeros(device, [20_000_000])?, 1.0)?;
    assert_values(&bins, &[20_000_000.0]);
    Ok(())
}

fn a_mean_does_not_overflow_on_the_way(device: &Device) {
    assert_values(&vector(device, &[3e38f32, 3e38]).mean(..), &[3e38]);
}

fn variance_does_not_cancel(device: &Device) {
    assert_values(
        &vector(device, &[10000f32, 10001.0, 10002.0]).var(.., 0),
        &[0.6666667],
    );
}

fn a_sum_has_the_same_bits_every_time(device: &Device) -> Result<()> {
    // The normals are drawn on the CPU because only their sum is under test.
    let x = normal::<f32>(&Device::cpu(), 1, [1 << 22])
        .eval()?
        .to_device(device)?;
    let first = x.sum(..).item()?;
    assert_close(first, x.to_vec()?.into_iter().map(f64::from).sum(), 1e-4);
    for _ in 1..20 {
        assert_values(&x.sum(..), &[first]);
    }
    Ok(())
}

fn extremes_do_not_drop_a_nan(device: &Device) {
    assert_values(&vector(device, &[NAN, 1.0]).max(..), &[NAN]);
    assert_values(&vector(device, &[1.0, NAN]).min(..), &[NAN]);
}

fn an_empty_result_launches_nothing(device: &Device) -> Result<()> {
    let [a, b] = [(); 2].map(|()| array::<f32>(device, &[], &[2, 1, 1, 0]));
    let (mask, cost) = cost(device, || a.equal(&b).eval())?;
    assert_eq!((mask.shape(), cost.launches), (&[2, 1, 1, 0][..], 0));
    assert_values(&mask, &[]);
    Ok(())
}

fn an_empty_axis_broadcasts_only_with_one(device: &Device) -> Result<()> {
    let zeros = |columns| Array::<f32>::zeros(device, [2, columns]);
    assert_eq!((zeros(0)? + zeros(1)?).eval()?.shape(), [2, 0]);
    assert_fails((zeros(0)? + zeros(3)?).eval(), &["[2, 0]", "[2, 3]"]);
    Ok(())
}

fn select_is_not_arithmetic(device: &Device) {
    let (mask, values) = (vector(device, &[true, false]), vector(device, &[0.9, 0.8]));
    assert_values(
        &where_(mask, values, vector(device, &[NAN, NAN])),
        &[0.9, NAN],
    );
}

fn the_mask_broadcasts_too(device: &Device) -> Result<()> {
    let mask = array(device, &[true, false], &[2, 1]);
    let result = where_(mask, vector(device, &[1f32, 2.0, 3.0]), 0.0).eval()?;
    assert_eq!(result.shape(), [2, 3]);
    assert_values(&result, &[1.0, 2.0, 3.0, 0.0, 0.0, 0.0]);
    Ok(())
}

fn safe_division_is_total(device: &Device) {
    let a = vector(device, &[0f32, 0.0, 1.0, 1.0, 2.0]);
    let b = vector(device, &[0f32, 1.0, 0.0, 1.0, 3.0]);
    assert_values(&a.safe_div(b), &[0.0, 0.0, 0.0, 1.0, 0.6666667]);
    assert_values(&vector(device, &[i32::MIN]).safe_div_trunc(-1), &[i32::MIN]);
}

fn non_finite_floats_cast_alike_everywhere(device: &Device) -> Result<()> {
    fn to_every_integer<T: Element>(x: &Expr<T>) -> Result<()> {
        let x = x.eval()?;
        assert_values(&x.cast(), &[0, i32::MAX, i32::MIN]);
        assert_values(&x.cast(), &[0, i64::MAX, i64::MIN]);
        assert_values(&x.cast(), &[0, u32::MAX, 0]);
        assert_values(&x.cast(), &[0, u8::MAX, 0]);
        Ok(())
    }
    let x = vector(device, &[NAN, f32::INFINITY, f32::NEG_INFINITY]);
    to_every_integer(&x)?;
    to_every_integer(&x.cast::<f64>())?;
    to_every_integer(&x.cast::<f16>())?;
    to_every_integer(&x.cast::<bf16>())
}

fn argmax_counts_past_31_bits(device: &Device) -> Result<()> {
    let mut x = Array::<u8>::zeros(device, [(1 << 31) + 2])?;
    x.assign(s![-1], 1)?;
    assert_values(&x.argmax(..), &[2_147_483_649]);
    Ok(())
}

fn more_than_2_to_the_32_elements_work(device: &Device) -> Result<()> {
    // 65,537 * 65,539 is 2^32 + 262,147, and element [i, j] is i + j modulo 256.
    let (rows, columns) = (65_537, 65_539);
    let bytes = |len| arange::<i32>(device, len).cast::<u8>();
    let x = (bytes(rows).reshape([-1, 1]) + bytes(columns)).eval()?;
    assert_values(&x.slice(s![-1, -3..]), &[0, 1, 2]);
    assert_values(
        &x.reshape([-1])
            .take(0, vector(device, &[(1i64 << 32) + 262_146])),
        &[2],
    );
    let row_total = |i: i64| 256 * (255 * 128) + (i..i + 3).map(|sum| sum % 256).sum::<i64>();
    assert_values(&x.sum(..), &[(0..rows as i64).map(row_total).sum()]);
    Ok(())
}

fn an_overflowing_size_is_an_error(device: &Device) {
    let shape = [2, 2, 5, 5581, 8681, 49477, 384773];
    let facts = ["[2, 2, 5, 5581, 8681, 49477, 384773]"];
    assert_fails(Array::<f32>::zeros(device, shape), &facts);
    // The product wraps around to 4.
    assert_fails(Array::from_slice(device, &[0f32; 4], shape), &facts);
    assert_fails(vector(device, &[0f32; 4]).reshape(shape).eval(), &facts);
    assert_fails(
        vector(device, &[0f32]).broadcast_to(shape).infer_shape(),
        &facts,
    );
    assert_fails(Expr::<f32>::placeholder(shape).infer_shape(), &facts);
}

fn a_misaligned_half_slice_loads(device: &Device) {
    let halves: Vec<_> = (1..=40u8).map(f16::from).collect();
    let x = array(device, &halves[..3], &[1, 3]);
    assert_values(&(x.slice(s![.., 1..]) + f16::ZERO), &halves[1..3]);
    for offset in 0..=8usize {
        let x = array(device, &halves, &[1, 40]);
        assert_values(&(x.slice(s![.., offset..]) + f16::ZERO), &halves[offset..]);
    }
}

fn an_assignment_may_read_its_transposed_target(device: &Device) -> Result<()> {
    let mut x = array(device, &[0f32, 1.0, 2.0, 3.0], &[2, 2]);
    x.assign(s![..], &x + x.transpose())?;
    assert_values(&x, &[0.0, 3.0, 3.0, 6.0]);
    Ok(())
}

fn a_thousand_operands_fit_one_expression(device: &Device) {
    let arrays = (0..1000).map(|_| Expr::from(vector(device, &[1f32; 5])));
    assert_values(
        &arrays.reduce(|sum, next| sum + next).unwrap(),
        &[1000.0; 5],
    );
}

fn shared_subexpressions_are_not_expanded(device: &Device) {
    // Written out as a tree, this has 2^64 leaves.
    let [mut a, mut b] = [(); 2].map(|()| Expr::from(vector(device, &[0f32; 3])));
    for _ in 0..64 {
        (a, b) = (&a + &b, &a * &b);
    }
    assert_values(&a, &[0.0; 3]);
    assert_values(&b, &[0.0; 3]);
}

fn a_deep_expression_does_not_overflow_the_stack(device: &Device) {
    let deep = || (0..100_000).fold(Expr::from(vector(device, &[0f32; 2])), |x, _| x + 1.0);
    assert_values(&deep(), &[100_000.0; 2]);
    drop(deep());
}

fn arrays_move_between_threads(device: &Device) -> Result<()> {
    let held = device.stats().bytes_held;
    let maker = device.clone();
    let x = thread::spawn(move || vector(&maker, &[1f32, 2.0, 3.0]))
        .join()
        .unwrap();
    assert!(device.stats().bytes_held > held);
    assert_eq!(
        thread::spawn(move || x.sum(..).item()).join().unwrap()?,
        6.0
    );
    assert_eq!(device.stats().bytes_held, held);
    Ok(())
}

fn a_long_step_compiles_on_a_small_stack(device: &Device) {
    let x = vector(device, &[1f32, -1.0]);
    let chain = (0..60).fold(&x * 2.0, |g, _| g.pow(&x).abs());
    let small = thread::Builder::new().stack_size(64 << 10);
    let values = small.spawn(move || chain.to_vec()).unwrap().join();
    assert_eq!(values.unwrap().unwrap(), [2.0, 2.0]);
}

fn hundreds_of_scalars_may_follow_a_reduction(device: &Device) {
    let total = array(device, &[1f32, 2., 300., 400.], &[2, 2]).sum(1);
    let clipped = (0..150).fold(total, |x, at| x.clip(at as f32, 800.0 - at as f32));
    assert_values(&clipped, &[149., 651.]);
}

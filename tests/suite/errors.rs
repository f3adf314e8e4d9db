//! Errors come out of evaluation, naming the operation, the facts and the caller's line.

use evenkeel::{Array, Device, Element, Error, Expr, Result, concat, eval, s, where_};

use crate::harness::{assert_fails, assert_values, counting, vector};

on_each_device!(
    a_broadcast_error_has_the_documented_message,
    every_kind_of_operation_names_its_caller,
    the_first_error_travels_through_later_operations,
    rank_above_8_is_an_error,
    sizes_that_overflow_on_the_way_are_errors,
    host_data_of_the_wrong_length_is_an_error,
    item_needs_exactly_one_element,
    placeholders_have_shapes_and_no_values,
    main_and_unwrap_print_the_sentence,
);

/// Asserts that every way of evaluating `wrong` blames `op` on the line of this call.
#[track_caller]
fn assert_blames<T: Element>(wrong: Expr<T>, op: &str, facts: &[&str]) {
    let place = format!(
        "{op} at {}:{}:",
        file!(),
        std::panic::Location::caller().line()
    );
    let facts = [&[&place[..]], facts].concat();
    assert_fails(wrong.infer_shape(), &facts);
    assert_fails(wrong.eval(), &facts);
    assert_fails(wrong.to_vec(), &facts);
    assert_fails(wrong.item(), &facts);
}

fn a_broadcast_error_has_the_documented_message(device: &Device) {
    let (a, b) = (counting(device, &[2, 3]), counting(device, &[4]));
    let (sum, line) = (&a + &b, line!());
    let expected = format!(
        "add at {}:{line}:24: cannot broadcast [2, 3] with [4]",
        file!()
    );
    let error = sum.eval().unwrap_err();
    assert_eq!(error.to_string(), expected);
    assert!(
        matches!(error, Error::Broadcast { left, right, .. } if left == [2, 3] && right == [4])
    );
}

fn every_kind_of_operation_names_its_caller(device: &Device) {
    let (a, b) = (counting(device, &[2, 3]), counting(device, &[4]));
    let (both, ids) = (["[2, 3]", "[4]"], vector(device, &[0, 1]));
    assert_blames(&a - &b, "sub", &both);
    assert_blames(a.clone() * b.clone(), "mul", &both);
    assert_blames(a.safe_div(&b), "safe_div", &both);
    assert_blames(a.safe_div_or(&b, 1.0), "safe_div_or", &both);
    assert_blames(a.logaddexp(&b), "logaddexp", &both);
    assert_blames(a.less(&b), "less", &both);
    assert_blames(a.clip(&b, 1.0), "clip", &both);
    assert_blames(where_(a.is_nan(), &b, 0.0), "where_", &both);
    assert_blames(where_(true, &a, &b), "where_", &both);
    assert_blames(a.sum(2), "sum", &["axis 2"]);
    assert_blames(a.mean(-3), "mean", &["axis -3"]);
    assert_blames(a.max([1, -1]), "max", &["axis"]);
    assert_blames(a.std(5, 0), "std", &["axis 5"]);
    assert_blames(a.nanmean(5), "nanmean", &["axis 5"]);
    assert_blames(a.max_or(5, 0.0), "max_or", &["axis 5"]);
    assert_blames(a.softmax(2), "softmax", &["axis 2"]);
    assert_blames(a.log_softmax(2), "log_softmax", &["axis 2"]);
    assert_blames(a.reshape([4]), "reshape", &both);
    assert_blames(a.reshape([-1, 4]), "reshape", &["[2, 3]", "[-1, 4]"]);
    assert_blames(a.reshape([-1, -1]), "reshape", &["[-1, -1]"]);
    assert_blames(a.reshape([-2, -3]), "reshape", &["[-2, -3]"]);
    assert_blames(a.reshape([-1, 0]), "reshape", &["[-1, 0]"]);
    assert_blames(a.expand_dims(3), "expand_dims", &["axis 3"]);
    assert_blames(a.permute([0, 0]), "permute", &[]);
    assert_blames(a.permute([0]), "permute", &[]);
    assert_blames(a.slice(s![2]), "slice", &["index 2"]);
    assert_blames(a.slice(s![.., -4]), "slice", &["index -4"]);
    assert_blames(a.slice(s![..;0]), "slice", &["step"]);
    assert_blames(a.slice(s![.., .., ..]), "slice", &[]);
    assert_blames(a.broadcast_to([4]), "broadcast_to", &both);
    assert_blames(a.broadcast_to([1, 3]), "broadcast_to", &["[1, 3]"]);
    assert_blames(a.repeat(2, 2), "repeat", &["axis 2"]);
    assert_blames(concat([&a, &b], 0), "concat", &both);
    assert_blames(concat([&a, &a], 2), "concat", &["axis 2"]);
    assert_blames(concat(Vec::<Expr<f32>>::new(), 0), "concat", &[]);
    assert_blames(a.take(2, &ids), "take", &["axis 2"]);
    assert_blames(a.take_along_axis(0, &ids), "take_along_axis", &["[2, 3]"]);
}

fn the_first_error_travels_through_later_operations(device: &Device) {
    let mut x = counting(device, &[2, 3]);
    let (wrong, line) = (x.reshape([7]), line!());
    let place = [&format!("reshape at {}:{line}:", file!())[..]];
    let later = where_(x.is_nan(), 1.0 - wrong.exp(), &x).transpose().sum(9);
    assert_fails(later.eval(), &place);
    assert_fails(
        concat([x.abs(), later.clone()], 0)
            .slice(s![..0])
            .infer_shape(),
        &place,
    );
    assert_fails(x.take(0, later.cast::<i32>()).to_vec(), &place);
    assert_fails(eval((&x.abs(), &later)), &place);
    assert_fails(x.assign(s![..], &later), &place);
    assert_values(&x.sum(..), &[15.0]);
}

fn rank_above_8_is_an_error(device: &Device) {
    let x = counting(device, &[1; 8]);
    let ids = vector(device, &[0]).reshape([1, 1]);
    assert_fails(Array::<f32>::zeros(device, [1; 9]), &["9"]);
    assert_fails(Expr::<f32>::placeholder([1; 9]).infer_shape(), &["9"]);
    assert_blames(x.reshape([1; 9]), "reshape", &["9"]);
    assert_blames(x.expand_dims(0), "expand_dims", &["9"]);
    assert_blames(x.broadcast_to([1; 9]), "broadcast_to", &["9"]);
    assert_blames(x.take(0, &ids), "take", &["9"]);
    assert_values(&x.repeat(2, 3), &[0.0; 2]);
}

fn sizes_that_overflow_on_the_way_are_errors(device: &Device) {
    let huge = |shape: &[usize]| counting(device, &[]).broadcast_to(shape);
    let (row, column) = (huge(&[1 << 40]), huge(&[1 << 40, 1]));
    assert_blames(&row + &column, "add", &[]);
    assert_blames(row.repeat(1 << 40, 0), "repeat", &[]);
    assert_blames(concat(vec![huge(&[1 << 59]); 32], 0), "concat", &[]);
    assert_blames(column.take(1, row.cast::<i32>()), "take", &[]);
}

fn host_data_of_the_wrong_length_is_an_error(device: &Device) {
    assert_fails(
        Array::from_slice(device, &[0f32; 5], [2, 3]),
        &["5", "[2, 3]"],
    );
    let mut x = counting(device, &[2]);
    assert_fails(x.copy_from_slice(&[9.0; 3]), &["3", "[2]"]);
    assert_fails(x.copy_to_slice(&mut [9.0; 1]), &["1", "[2]"]);
    assert_values(&x, &[0.0, 1.0]);
}

fn item_needs_exactly_one_element(device: &Device) -> Result<()> {
    assert_eq!((counting(device, &[1, 1]) + 2.0).item()?, 2.0);
    assert_fails(counting(device, &[2]).item(), &["[2]"]);
    assert_fails(counting(device, &[0]).item(), &["[0]"]);
    Ok(())
}

fn placeholders_have_shapes_and_no_values(device: &Device) -> Result<()> {
    let planned = Expr::<f32>::placeholder([1 << 40, 3]) * counting(device, &[3]);
    assert_eq!(*planned.softmax(1).transpose().infer_shape()?, [3, 1 << 40]);
    assert_fails(planned.sum(..).eval(), &["placeholder"]);
    assert_fails(Expr::<f32>::placeholder([2]).to_vec(), &["placeholder"]);
    Ok(())
}

#[test]
fn operands_on_two_devices_are_an_error() -> Result<()> {
    let Some(gpu) = crate::harness::gpu_or_skip("operands_on_two_devices_are_an_error") else {
        return Ok(());
    };
    let cpu = Device::cpu();
    let (mut here, there) = (counting(&cpu, &[2]), counting(&gpu, &[2]));
    let both = [&cpu.to_string()[..], &gpu.to_string()[..]];
    assert_fails((&here + &there).eval(), &both);
    assert_fails(concat([&here, &there], 0).eval(), &both);
    assert_fails(there.take(0, vector(&cpu, &[0])).eval(), &both);
    assert_fails((evenkeel::arange::<f32>(&cpu, 2) + &there).eval(), &both);
    assert_fails(here.assign(s![..], &there), &both);
    assert_fails(here.scatter_add(0, vector(&gpu, &[0]), 1.0), &both);
    assert_values(&(&here + there.to_device(&cpu)?), &[0.0, 2.0]);
    Ok(())
}

#[test]
#[cfg(not(feature = "cuda"))]
fn asking_for_a_gpu_without_the_feature_says_so() {
    assert_fails(Device::cuda(0), &["`cuda` feature"]);
}

/// Both print an error's `Debug` form.
fn main_and_unwrap_print_the_sentence(device: &Device) {
    let error = (counting(device, &[2, 3]) + counting(device, &[4]))
        .eval()
        .unwrap_err();
    let printed = format!("{error:?}");
    assert!(
        printed.starts_with("add at tests/suite/errors.rs:"),
        "{printed}"
    );
    assert!(
        printed.ends_with(": cannot broadcast [2, 3] with [4]"),
        "{printed}"
    );
}

//! Arrays print as NumPy's `print` shows them.

use evenkeel::{Device, Result, arange};

use crate::harness::{array, vector};

on_each_device!(
    columns_line_up_and_blocks_are_spaced,
    long_axes_lose_their_middle,
    rank_0_and_size_0_print,
    special_values_are_shown,
    decimal_points_line_up,
);

fn counting(device: &Device, shape: &[usize]) -> Result<String> {
    Ok(arange::<i32>(device, shape.iter().product())
        .reshape(shape)
        .eval()?
        .to_string())
}

fn columns_line_up_and_blocks_are_spaced(device: &Device) -> Result<()> {
    assert_eq!(
        array(device, &[1, -20, 300, 4], &[2, 2]).to_string(),
        "[[  1 -20]\n [300   4]]"
    );
    assert_eq!(
        counting(device, &[2, 2, 2])?,
        "[[[0 1]\n  [2 3]]\n\n [[4 5]\n  [6 7]]]"
    );
    Ok(())
}

fn long_axes_lose_their_middle(device: &Device) -> Result<()> {
    assert_eq!(
        counting(device, &[2000])?,
        "[   0    1    2 ... 1997 1998 1999]"
    );
    let rows = [
        "[[   0    1]",
        "[   2    3]",
        "[   4    5]",
        "...",
        "[1994 1995]",
        "[1996 1997]",
        "[1998 1999]]",
    ];
    assert_eq!(counting(device, &[1000, 2])?, rows.join("\n "));
    assert!(!counting(device, &[1000])?.contains("..."));
    Ok(())
}

fn rank_0_and_size_0_print(device: &Device) -> Result<()> {
    assert_eq!(array(device, &[2.5f32], &[]).to_string(), "2.5");
    assert_eq!(counting(device, &[0])?, "[]");
    assert_eq!(counting(device, &[2, 0])?, "[]");
    Ok(())
}

fn special_values_are_shown(device: &Device) {
    let text = vector(device, &[f32::NAN, f32::NEG_INFINITY, 0.5])
        .to_string()
        .to_lowercase();
    let items: Vec<_> = text.trim_matches(['[', ']']).split_whitespace().collect();
    assert_eq!(items, ["nan", "-inf", "0.5"]);
}

fn decimal_points_line_up(device: &Device) {
    let x = array(device, &[0.5f32, -12.25], &[2, 1]);
    assert_eq!(x.to_string(), "[[  0.5 ]\n [-12.25]]");
    assert_eq!(format!("{x:.3}"), "[[  0.500]\n [-12.250]]");
}

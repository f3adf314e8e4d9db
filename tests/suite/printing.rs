//! Arrays print as NumPy's `print` shows them.

use evenkeel::{Device, Float, Result, arange, bf16, f16};

use crate::harness::{array, vector};

on_each_device!(
    columns_line_up_and_blocks_are_spaced,
    long_axes_lose_their_middle,
    rank_0_and_size_0_print,
    special_values_are_shown,
    decimal_points_line_up,
    halves_print_as_numpy_does,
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

fn halves_print_as_numpy_does(device: &Device) {
    let halves = |values: &[f32]| vector(device, values).cast::<f16>().eval().unwrap();
    assert_eq!(halves(&[0.1, 0.3]).to_string(), "[0.1 0.3]");
    assert_eq!(format!("{:.4}", halves(&[0.3])), "[0.3000]");
    for (value, text) in [
        (0.015625, "[0.01563]"),
        (-65504.0, "[-65500.0]"),
        (6e-8, "[6e-8]"),
        (-0.0, "[-0.0]"),
        (f32::INFINITY, "[inf]"),
        (f32::NAN, "[NaN]"),
    ] {
        assert_eq!(halves(&[value]).to_string(), text);
    }
    let brain_floats = vector(device, &[0.1, 0.3].map(bf16::from_f32));
    assert_eq!(brain_floats.to_string(), "[0.1 0.3]");
}

/// A decimal reads back if it lies between the midpoints to the value's neighbours.
#[test]
fn every_half_prints_as_the_shortest_decimal_that_reads_back() {
    fn check<T: Float>(from_bits: fn(u16) -> T, largest: u16) {
        let values: Vec<T> = (0..=largest).map(from_bits).collect();
        let printed = values
            .chunks(1000)
            .map(|part| vector(&Device::cpu(), part).to_string());
        let printed = printed.collect::<String>().replace(['[', ']'], " ");
        let texts: Vec<&str> = printed.split_whitespace().collect();
        assert_eq!(texts.len(), values.len());
        for (at, [below, value, above]) in values.array_windows().enumerate() {
            let [low, high] = [below, above].map(|other| other.to_f64().midpoint(value.to_f64()));
            let ties_come_here = at % 2 == 1;
            let reads_back =
                |x: f64| low < x && x < high || ties_come_here && (x == low || x == high);
            let decimal: f64 = texts[at + 1].parse().unwrap();
            assert!(reads_back(decimal), "{decimal} for {value}");

            let scientific = format!("{decimal:e}").replace('.', "");
            let (digits, exponent) = scientific.split_once('e').unwrap();
            let exponent = exponent.parse::<i32>().unwrap() + 2 - digits.len() as i32;
            if let Ok(fewer) = digits[..digits.len() - 1].parse::<u32>() {
                for shorter in [fewer, fewer + 1].map(|digits| format!("{digits}e{exponent}")) {
                    assert!(
                        !reads_back(shorter.parse().unwrap()),
                        "{shorter} for {value}"
                    );
                }
            }
        }
    }
    check(f16::from_bits, f16::MAX.to_bits());
    check(bf16::from_bits, bf16::MAX.to_bits());
}

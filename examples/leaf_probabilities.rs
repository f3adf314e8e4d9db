//! The probability that a word tree's cells give to each word, with no `[words, cells]` array.

use evenkeel::{Array, Device, Expr, Result, arange, where_};

/// For each word, the sum of `sigmoid(dp)` over the cells whose left word it is and of
/// `1 - sigmoid(dp)` over those whose right word it is.
pub fn probabilities(
    words: &Expr<i32>,
    left: &Expr<i32>,
    right: &Expr<i32>,
    dp: &Expr<f32>,
) -> Expr<f32> {
    let (word, go_left) = (words.reshape([-1, 1]), dp.sigmoid());
    let from_left = where_(word.equal(left), &go_left, 0.0);
    let from_right = where_(word.equal(right), 1.0 - &go_left, 0.0);
    (from_left + from_right).sum(1)
}

fn main() -> Result<()> {
    let device = Device::best()?;
    let cells = 3000;
    let words = arange::<i32>(&device, 1024).eval()?;
    let left = arange::<i32>(&device, cells).safe_rem(1024).eval()?;
    let right = (&left * 7 + 1).safe_rem(1000).eval()?;
    let dp = Array::zeros(&device, [cells])?;

    let before = device.stats();
    let result = probabilities(&words, &left, &right, &dp).eval()?;
    let after = device.stats();
    println!("{result}");
    println!("launches: {}", after.launches - before.launches);
    println!(
        "bytes allocated: {}",
        after.bytes_allocated - before.bytes_allocated
    );
    Ok(())
}

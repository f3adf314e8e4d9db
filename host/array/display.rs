//! Printing, as NumPy does it.

use crate::shape::View;
use crate::{Array, Element, Expr, Float, Result, Shape, Site, bf16, f16};
use evenkeel_ir::DType;
use std::any::Any;
use std::fmt;

/// An array of more elements shows only the ends of each long axis.
const THRESHOLD: usize = 1000;
/// How many positions each end shows.
const EDGE: usize = 3;
const LINE_WIDTH: usize = 75;

impl<T: Element> Array<T> {
    fn elides(&self, size: usize) -> bool {
        self.len() > THRESHOLD && size > 2 * EDGE
    }

    /// The elements that are shown. The rest stay on the device.
    fn shown(&self) -> Result<Vec<T>> {
        let (site, mut shown) = (Site::new("print"), Expr::clone(self));
        for (axis, &size) in self
            .shape()
            .iter()
            .enumerate()
            .filter(|&(_, &size)| self.elides(size))
        {
            let shape: Shape = shown.infer_shape()?;
            let mut ends = View::of(&shape);
            let stride = ends.axes[axis].1;
            ends.axes[axis] = (EDGE, stride);
            ends.axes.insert(axis, (2, (size - EDGE) as isize * stride));
            shown = Expr::new(
                shown
                    .term
                    .viewed_as(site, &ends, &shape.with(axis, 2 * EDGE)),
            );
        }
        shown.to_vec()
    }

    /// Writes the part of the array whose elements are `cells`, from `axis` on.
    fn write_cells(
        &self,
        f: &mut fmt::Formatter<'_>,
        cells: &[String],
        axis: usize,
    ) -> fmt::Result {
        let Some(&size) = self.shape().get(axis) else {
            return f.write_str(&cells[0]);
        };
        let (elides, below) = (self.elides(size), self.shape().len() - axis - 1);
        let parts = cells.chunks(cells.len() / if elides { 2 * EDGE } else { size });
        let per_line = (LINE_WIDTH.saturating_sub(2 * axis + 1) / (cells[0].len() + 1)).max(1);
        f.write_str("[")?;
        for (index, part) in parts.enumerate() {
            let lines = below.max(usize::from(index % per_line == 0));
            let gap = "\n".repeat(lines) + &" ".repeat(if lines == 0 { 1 } else { axis + 1 });
            match index {
                0 => {}
                EDGE if elides => write!(f, "{gap}...{gap}")?,
                _ => f.write_str(&gap)?,
            }
            self.write_cells(f, part, axis + 1)?;
        }
        f.write_str("]")
    }
}

/// The decimal with the fewest digits that rounds to a 16-bit float. `half` prints an `f32`'s digits.
fn shortest<T: Float>(value: T) -> f64 {
    let exact = value.to_f64();
    let with_decimals = |decimals: usize| {
        let text = format!("{:.decimals$e}", exact.abs());
        let (significand, exponent) = text.split_once('e')?;
        let nearest: u32 = significand.replace('.', "").parse().ok()?;
        let exponent = exponent.parse::<i32>().ok()? - decimals as i32;
        // Above a power of two the floats are further apart, so the next decimal up may do instead.
        [nearest, nearest + 1]
            .into_iter()
            .filter_map(|digits| format!("{digits}e{exponent}").parse::<f64>().ok())
            .map(|magnitude| magnitude.copysign(exact))
            .find(|&decimal| T::from_f64(decimal) == value)
    };
    (0..5).find_map(with_decimals).unwrap_or(exact)
}

/// The text of each value, all of one width, with any decimal points in line.
fn cells<T: Element>(values: &[T], precision: Option<usize>) -> Vec<String> {
    let texts: Vec<String> = values
        .iter()
        .map(|value| match precision {
            Some(precision) if T::DTYPE != DType::Bool => format!("{value:.precision$}"),
            _ if let Some(&half) = (value as &dyn Any).downcast_ref::<f16>() => {
                format!("{:?}", shortest(half))
            }
            _ if let Some(&half) = (value as &dyn Any).downcast_ref::<bf16>() => {
                format!("{:?}", shortest(half))
            }
            // Unlike `Display`, this gives very large and very small floats an exponent.
            _ => format!("{value:?}"),
        })
        .collect();
    let point = |text: &String| text.find('.').unwrap_or(text.len());
    let before = texts.iter().map(point).max().unwrap_or(0);
    let after = texts
        .iter()
        .map(|text| text.len() - point(text))
        .max()
        .unwrap_or(0);
    let padded = |text| {
        let (whole, fraction) = str::split_at(text, text.find('.').unwrap_or(text.len()));
        format!("{whole:>before$}{fraction:<after$}")
    };
    texts.iter().map(String::as_str).map(padded).collect()
}

/// Prints like NumPy, eliding the middle of a large array. A precision, as in `{:.2}`, is honoured.
impl<T: Element> fmt::Display for Array<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.shown() {
            Ok(values) if values.is_empty() => f.write_str("[]"),
            Ok(values) => self.write_cells(f, &cells(&values, f.precision()), 0),
            // `print!` would panic on an `fmt::Error`.
            Err(error) => write!(f, "<{error}>"),
        }
    }
}

impl<T: Element> fmt::Debug for Array<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let element = std::any::type_name::<T>();
        writeln!(
            f,
            "Array<{element}> of shape {:?} on {}",
            self.shape(),
            self.device()
        )?;
        fmt::Display::fmt(self, f)
    }
}

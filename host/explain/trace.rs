//! Follows a NaN or an infinity from element to element, back to where it began.

use super::report::{Cause, NanReport, Origin};
use super::survey::{lane_axes, skips_nan};
use super::values::{Place, Places, Value, Values};
use crate::expr::{Kind, Node, Term};
use crate::program::Operation;
use crate::shape::View;
use crate::{Result, Site};
use evenkeel_ir::Op;

/// What an element owes its NaN or infinity to.
enum Blame<'a> {
    /// An operand that had one already.
    Passed(Place<'a>),
    /// Its own operation, on these operands.
    Made(Cause, Places<'a>),
}

/// The items of a reduction that one element reads.
struct Lane<'a> {
    /// The least and the greatest, or the first NaN twice.
    extremes: Places<'a>,
    /// How many are not NaN.
    count: usize,
}

struct Tracer<'a> {
    values: Values<'a>,
    unskipped_by: Option<Site>,
}

/// Explains the NaN at `result`, for the call at `site`.
pub(super) fn explain<'a>(values: Values<'a>, site: Site, result: Place<'a>) -> Result<NanReport> {
    let mut tracer = Tracer {
        values,
        unskipped_by: None,
    };
    let (_, nan, operands) = tracer.follow(site, result, f64::NAN)?;
    let (mut infinities, mut seen) = (Vec::new(), Vec::new());
    for (&operand, &value) in operands.iter().zip(&nan.operands) {
        if value.is_infinite() {
            let (end, mut origin, _) = tracer.follow(nan.site, operand, value)?;
            if is_scalar(operand.term) {
                (origin.shape, origin.index) = (nan.shape.clone(), nan.index.clone());
            }
            if !seen.contains(&end.key()) {
                seen.push(end.key());
                infinities.push(origin);
            }
        }
    }
    Ok(NanReport {
        result_index: result.index(),
        nan,
        infinities,
        unskipped_by: tracer.unskipped_by,
    })
}

fn is_scalar(term: &Term) -> bool {
    matches!(term.kind, Kind::Scalar(_))
}

/// Whether both are NaN, or both are infinite.
fn alike(a: f64, b: f64) -> bool {
    a.is_nan() && b.is_nan() || a.is_infinite() && b.is_infinite()
}

impl<'a> Tracer<'a> {
    fn value(&mut self, place: Place<'a>) -> Result<f64> {
        self.values.get(place).map(Value::float)
    }

    fn each_value(&mut self, places: &[Place<'a>]) -> Result<Vec<f64>> {
        places.iter().map(|&place| self.value(place)).collect()
    }

    /// Where a value like `expected`, which the operation at `site` found at `place`, began: the
    /// element, its description, and its operands.
    fn follow(
        &mut self,
        mut site: Site,
        mut place: Place<'a>,
        expected: f64,
    ) -> Result<(Place<'a>, Origin, Places<'a>)> {
        // A scalar has no site or index of its own, so it takes those of the last node.
        let mut last = place;
        loop {
            let mut value = self.value(place)?;
            if !is_scalar(place.term) {
                (site, last) = (place.term.site, place);
            }
            let blame = match () {
                _ if !alike(value, expected) => {
                    value = expected;
                    Blame::Made(Cause::Rounding, Places::new())
                }
                _ if is_scalar(place.term) => Blame::Made(Cause::Scalar, Places::new()),
                _ => self.blame(place.term, place, value)?,
            };
            match blame {
                Blame::Passed(operand) => place = operand,
                Blame::Made(cause, operands) => {
                    let origin = Origin {
                        site,
                        cause,
                        shape: last.term.shape().to_vec(),
                        index: last.index(),
                        value,
                        operands: self.each_value(&operands)?,
                        dtype: operands.first().unwrap_or(&place).term.dtype,
                    };
                    return Ok((place, origin, operands));
                }
            }
        }
    }

    fn blame(&mut self, node: &'a Node, place: Place<'a>, value: f64) -> Result<Blame<'a>> {
        if let Some(axes) = lane_axes(node) {
            return self.blame_lane(node, axes, place, value);
        }
        if let Kind::Data(_) = node.kind {
            return Ok(Blame::Made(Cause::Input, Places::new()));
        }
        let operands = self.values.operands(node, place)?;
        let suspects = match (node.kind.operation(), &self.each_value(&operands)?[..]) {
            (Some(Operation::Map(Op::safe_div_or)), &[x, 0.0, _]) if !x.is_nan() => 2..3,
            (Some(Operation::Map(Op::safe_div_or)), _) => 0..2,
            (Some(Operation::Map(Op::nan_to_num)), &[f64::INFINITY, ..]) => 2..3,
            (Some(Operation::Map(Op::nan_to_num)), &[f64::NEG_INFINITY, ..]) => 3..4,
            (Some(Operation::Map(Op::nan_to_num)), _) => 1..2,
            _ => 0..operands.len(),
        };
        let carrier = self.carrier(&operands[suspects], value)?;
        Ok(carrier.map_or(Blame::Made(Cause::Operation, operands), Blame::Passed))
    }

    /// The first suspect that equals `value`, else the first that is like it.
    fn carrier(&mut self, suspects: &[Place<'a>], value: f64) -> Result<Option<Place<'a>>> {
        let values = self.each_value(suspects)?;
        let equal = values.iter().position(|&other| other == value);
        let found = equal.or_else(|| values.iter().position(|&other| alike(other, value)));
        Ok(found.map(|suspect| suspects[suspect]))
    }

    fn blame_lane(
        &mut self,
        node: &'a Node,
        axes: u8,
        place: Place<'a>,
        value: f64,
    ) -> Result<Blame<'a>> {
        let Lane {
            mut extremes,
            count,
        } = self.lane(node, axes, place)?;
        let mut suspects = extremes.clone();
        if let Kind::Apply(Operation::Softmax { .. }) = node.kind {
            // An infinity that it gives is the element's own, and only the greatest makes a NaN.
            let own = Place::at(&node.inputs[0], &place.index());
            suspects = [own, extremes[1]].into();
            if value.is_nan() {
                extremes.remove(0);
            }
        } else if skips_nan(node) && value.is_nan() {
            if count != 0 {
                suspects.clear();
            } else if !suspects.is_empty() {
                self.unskipped_by = Some(node.site);
            }
        }
        if let Some(item) = self.carrier(&suspects, value)? {
            return Ok(Blame::Passed(item));
        }
        let needed = match node.inputs.get(1).map(|ddof| &ddof.kind) {
            Some(&Kind::Scalar(ddof)) => (f64::from_bits(ddof) as usize).saturating_add(1),
            _ => 1,
        };
        if count < needed {
            let cause = Cause::TooFewItems { count, needed };
            return Ok(Blame::Made(cause, Places::new()));
        }
        let (mut infinite, values) = (Places::new(), self.each_value(&extremes)?);
        // Only a sum that overflows an `f64` both ways makes NaN from finite items.
        let modest = |item: &f64| (2.0 * item * count as f64).is_finite();
        if value.is_nan() && values.iter().all(modest) {
            return Ok(Blame::Made(Cause::Rounding, Places::new()));
        }
        for (&item, value) in extremes.iter().zip(values) {
            if value.is_infinite() && infinite.iter().all(|other| other.key() != item.key()) {
                infinite.push(item);
            }
        }
        Ok(match infinite[..] {
            [] => Blame::Made(Cause::Overflow, extremes),
            _ => Blame::Made(Cause::InfiniteItems, infinite),
        })
    }

    fn lane(&mut self, node: &'a Node, axes: u8, place: Place<'a>) -> Result<Lane<'a>> {
        let (term, site) = (&node.inputs[0], self.values.site);
        if term.shape().reduced_size(axes) == 0 {
            let extremes = Places::new();
            return Ok(Lane { extremes, count: 0 });
        }
        let extremes = self.values.survey.extremes(node)?;
        let lane = match node.kind {
            Kind::Apply(Operation::Softmax { .. }) => {
                Place::at(&extremes[0], &place.index()).position
            }
            _ => place.position,
        };
        let [least, greatest, count] = extremes.each_ref().map(|extreme| {
            Value::fetch(site, extreme, lane).map(|value| value.natural().unwrap_or(0))
        });
        let whole = View::of(term.shape());
        let item = |along| Place {
            term,
            position: whole.only(!axes).locate(lane) + whole.only(axes).locate(along),
        };
        Ok(Lane {
            extremes: [item(least?), item(greatest?)].into(),
            count: count?,
        })
    }
}

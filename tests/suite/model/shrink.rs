//! Cuts a failing graph down to a small one that still fails.

use super::op::Op;
use super::term::{Listing, Term, substitute};
use super::value::Value;

/// Drops outputs, keeps only a part, or turns a part into an input, for as long as it `fails`.
pub fn shrink(
    outputs: &[Term],
    fails: impl Fn(&[Term]) -> bool,
    values_of: impl Fn(&Term) -> Option<Vec<Value>>,
) -> Vec<Term> {
    let mut outputs = outputs.to_vec();
    loop {
        let nodes = Listing::of(&outputs).0;
        let parts = nodes
            .iter()
            .map(|node| vec![node.clone()])
            .filter(|part| *part != outputs);
        let fewer = (0..outputs.len())
            .filter(|_| outputs.len() > 2)
            .map(|dropped| [&outputs[..dropped], &outputs[dropped + 1..]].concat());
        let computed = nodes
            .iter()
            .rev()
            .filter(|node| !matches!(node.op, Op::Input(_)));
        let frozen = computed.filter_map(|node| {
            let input = Term::input(node.dtype, values_of(node)?, &node.shape);
            Some(substitute(&outputs, node, &input))
        });
        let smaller = parts
            .chain(fewer)
            .chain(frozen)
            .find(|smaller| fails(smaller));
        match smaller {
            Some(smaller) => outputs = smaller,
            None => return outputs,
        }
    }
}

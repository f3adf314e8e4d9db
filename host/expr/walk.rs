//! Visits each node of some expressions once, after its inputs, without recursion.

use super::node::{Node, Term};
use evenkeel_ir::DType;
use foldhash::HashMap;

/// A step of the walk. Each pushes one value; a `Node` first pops its inputs.
pub(crate) enum Event<'a> {
    Scalar(DType, u64),
    /// Data or a view of it, and its [`Node::address`].
    Input(&'a Node, usize),
    Node(&'a Node),
    /// The value of an earlier `Node` event, counting those from 0.
    Repeat(usize),
}

/// The roots carry no mistake.
pub(crate) fn walk<'a>(roots: &[&'a Term], mut visit: impl FnMut(Event<'a>)) {
    let mut seen: HashMap<*const Node, usize> = HashMap::default();
    let mut open: Vec<(&Node, std::slice::Iter<Term>)> = Vec::new();
    let mut roots = roots.iter().copied();
    loop {
        let next = match open.last_mut() {
            Some((_, inputs)) => inputs.next(),
            None => roots.next(),
        };
        let Some(term) = next else {
            let Some((node, _)) = open.pop() else { return };
            seen.insert(node, seen.len());
            visit(Event::Node(node));
            continue;
        };
        match term.node() {
            None => (term.bits().into_iter())
                .for_each(|(dtype, bits)| visit(Event::Scalar(dtype, bits))),
            Some(node) => match (node.address, seen.get(&(&raw const *node))) {
                (Some(address), _) => visit(Event::Input(node, address)),
                (_, Some(&number)) => visit(Event::Repeat(number)),
                _ => open.push((node, node.inputs.iter())),
            },
        }
    }
}

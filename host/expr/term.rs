//! An expression without its element type.

use super::node::{Kind, Node, NodeRef};
use crate::device::{Buffer, Device};
use crate::element::word_of;
use crate::program::Operation;
use crate::{Element, Error, Result, Shape, Site};
use evenkeel_ir::DType;
use std::sync::Arc;

#[derive(Clone)]
pub(crate) enum Term {
    /// A type and a value's bits.
    Scalar(DType, u64),
    Node(NodeRef),
    /// A deferred error, which every term built from this one passes on.
    Failed(Arc<Error>),
}

impl From<Error> for Term {
    #[cold]
    fn from(error: Error) -> Self {
        Self::Failed(Arc::new(error))
    }
}

impl Term {
    #[inline]
    pub fn scalar<T: Element>(value: T) -> Self {
        Self::Scalar(T::DTYPE, word_of(value))
    }

    /// The row-major values that fill a buffer.
    pub fn data(site: Site, buffer: Buffer, dtype: DType, shape: &Shape) -> Self {
        Self::build(site, dtype, [], |_, result| {
            *result = *shape;
            Ok(Kind::Data(buffer))
        })
    }

    /// A node of a kind and shape that are known to suit its inputs, or the first error in those.
    pub fn derived(
        site: Site,
        kind: Kind,
        dtype: DType,
        shape: &Shape,
        inputs: impl IntoIterator<Item = Self>,
    ) -> Self {
        Self::build(site, dtype, inputs, |_, result| {
            *result = *shape;
            Ok(kind)
        })
    }

    /// The node whose kind `describe` gives and whose shape it sets, or the first error in or about
    /// `inputs`.
    #[inline]
    pub fn build(
        site: Site,
        dtype: DType,
        inputs: impl IntoIterator<Item = Self>,
        describe: impl FnOnce(&[Self], &mut Shape) -> Result<Kind>,
    ) -> Self {
        let mut owned = Node::blank(site);
        let node = &mut *owned;
        let mut checks_indices = false;
        for input in inputs {
            if let Self::Failed(_) = input {
                return input;
            }
            checks_indices |= input.node().is_some_and(|input| input.checks_indices);
            node.inputs.push(input);
        }
        let described = describe(&node.inputs, &mut node.shape).and_then(|kind| {
            node.device_id = match kind.device() {
                Some(device) => device.id(),
                None => common_device_id(site, &node.inputs)?,
            };
            let checked = kind
                .operation()
                .and_then(|operation| operation.checked_axis(node.inputs.len()));
            (node.dtype, node.checks_indices) = (dtype, checks_indices || checked.is_some());
            node.kind = kind;
            Ok(())
        });
        described.map_or_else(Self::from, |()| Self::Node(owned.into()))
    }

    /// The term that `make` derives from this one's shape, or the error in either.
    pub fn derive(&self, make: impl FnOnce(&Shape) -> Result<Self>) -> Self {
        (self.check().and_then(|term| make(term.shape()))).unwrap_or_else(Self::from)
    }

    /// Fails with the deferred error that this carries, if any.
    #[inline]
    pub fn check(&self) -> Result<&Self> {
        match self {
            Self::Failed(error) => Err(Error::clone(error)),
            Self::Scalar(..) | Self::Node(_) => Ok(self),
        }
    }

    #[inline]
    pub fn node(&self) -> Option<&Node> {
        match self {
            Self::Node(node) => node.get(),
            Self::Scalar(..) | Self::Failed(_) => None,
        }
    }

    /// The shape. That of an error means nothing.
    #[inline]
    pub fn shape(&self) -> &Shape {
        self.node().map_or(&Shape::SCALAR, |node| &node.shape)
    }

    /// The element type. That of an error means nothing.
    #[inline]
    pub fn dtype(&self) -> DType {
        match *self {
            Self::Scalar(dtype, _) => dtype,
            Self::Node(_) | Self::Failed(_) => self.node().map_or(DType::Bool, |node| node.dtype),
        }
    }

    /// A term with the same elements in the same order, which is not a reshape.
    #[inline]
    pub fn flat(&self) -> &Self {
        match self.node() {
            Some(node) if let Kind::Apply(Operation::Reshape) = node.kind => &node.inputs[0],
            _ => self,
        }
    }

    /// The buffer that holds exactly these values, if there is one.
    #[inline]
    pub fn buffer(&self) -> Option<&Buffer> {
        let Kind::Data(buffer) = &self.flat().node()?.kind else {
            return None;
        };
        Some(buffer)
    }

    /// Whether another term refers to the same node.
    #[inline]
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Node(node) if node.is_shared())
    }

    /// Whether this holds the only reference to its [`buffer`](Self::buffer).
    #[inline]
    pub fn is_unique(&mut self) -> bool {
        !self.is_shared() && !self.flat().is_shared()
    }

    /// The device of the data below it.
    pub fn device(&self) -> Option<&Device> {
        let mut node = self.node()?;
        loop {
            if let Some(device) = node.kind.device() {
                return Some(device);
            }
            node =
                (node.inputs.iter().filter_map(Self::node)).find(|input| input.device_id != 0)?;
        }
    }
}

/// The [`Node::device_id`] of terms that are all on one device, or on none.
#[inline]
pub(crate) fn common_device_id(site: Site, terms: &[Term]) -> Result<usize> {
    #[cold]
    fn mismatch(site: Site, terms: &[Term]) -> Error {
        let mut devices: Vec<_> = terms.iter().filter_map(Term::device).collect();
        devices.dedup();
        let [left, right] = [0, 1].map(|at| devices[at].to_string());
        Error::DeviceMismatch { site, left, right }
    }
    let mut common = 0;
    for node in terms.iter().filter_map(Term::node) {
        if common == 0 {
            common = node.device_id;
        } else if node.device_id != common && node.device_id != 0 {
            return Err(mismatch(site, terms));
        }
    }
    Ok(common)
}

//! Builds and inspects expressions, without their element types.

use super::{Kind, Node, Term};
use crate::device::{Buffer, Device};
use crate::element::word_of;
use crate::program::Operation;
use crate::{Element, Error, Result, Shape, Site};
use evenkeel_ir::DType;

impl From<Error> for Term {
    #[cold]
    fn from(error: Error) -> Self {
        let kind = Kind::Failed(Box::new(error));
        Self::derived(Site::new("error"), kind, DType::Bool, &Shape::SCALAR, [])
    }
}

impl Term {
    #[inline]
    pub fn scalar<T: Element>(value: T) -> Self {
        Self::from_bits(T::DTYPE, word_of(value))
    }

    pub fn from_bits(dtype: DType, bits: u64) -> Self {
        Self::derived(
            Site::new("scalar"),
            Kind::Scalar(bits),
            dtype,
            &Shape::SCALAR,
            [],
        )
    }

    /// The row-major values that fill a buffer.
    #[inline(always)]
    pub fn data(site: Site, buffer: Buffer, dtype: DType, shape: &Shape) -> Self {
        Self::build(
            site,
            dtype,
            [],
            #[inline(always)]
            |node| {
                (node.shape, node.device_id) = (*shape, buffer.device().id());
                node.kind = Kind::Data(buffer);
                Ok(())
            },
        )
    }

    /// A node of a kind and shape that are known to suit its inputs, or the first error in those.
    #[inline(always)]
    pub fn derived(
        site: Site,
        kind: Kind,
        dtype: DType,
        shape: &Shape,
        inputs: impl IntoIterator<Item = Self>,
    ) -> Self {
        Self::build(
            site,
            dtype,
            inputs,
            #[inline(always)]
            |node| {
                node.shape = *shape;
                node.set_kind(kind);
                Ok(())
            },
        )
    }

    /// The node whose shape and kind `describe` sets, or the first error in or about `inputs`. The
    /// node is made in place, as copying its parts would stall on store forwarding.
    #[inline(always)]
    pub fn build(
        site: Site,
        dtype: DType,
        inputs: impl IntoIterator<Item = Self>,
        describe: impl FnOnce(&mut Node) -> Result<(), Box<Error>>,
    ) -> Self {
        let (mut owned, mut is_mixed) = (Node::blank(), false);
        let node = &mut *owned;
        (node.site, node.dtype, node.device_id, node.checks_indices) = (site, dtype, 0, false);
        for input in inputs {
            if let Kind::Failed(_) = input.kind {
                return input;
            }
            if input.device_id != 0 {
                is_mixed |= node.device_id != 0 && input.device_id != node.device_id;
                node.device_id = input.device_id;
            }
            node.checks_indices |= input.checks_indices;
            node.inputs.push(input);
        }
        match describe(node) {
            Ok(()) if is_mixed => mismatch(node.site, &node.inputs).into(),
            Ok(()) => owned.into(),
            Err(error) => Self::from(*error),
        }
    }

    /// The term that `make` derives from this one's shape, or the error in either.
    pub fn derive(&self, make: impl FnOnce(&Shape) -> Result<Self>) -> Self {
        match self.kind {
            Kind::Failed(_) => self.clone(),
            _ => make(&self.shape).unwrap_or_else(Self::from),
        }
    }

    /// Fails with the deferred error that this carries, if any.
    #[inline]
    pub fn check(&self) -> Result<&Self> {
        match &self.kind {
            Kind::Failed(error) => Err(Error::clone(error)),
            _ => Ok(self),
        }
    }

    /// The shape. That of an error means nothing.
    #[inline]
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// A term with the same elements in the same order, which is not a reshape.
    #[inline]
    pub fn flat(&self) -> &Self {
        match self.kind {
            Kind::Apply(Operation::Reshape) => &self.inputs[0],
            _ => self,
        }
    }

    /// The buffer that holds exactly these values, if there is one.
    #[inline]
    pub fn buffer(&self) -> Option<&Buffer> {
        let Kind::Data(buffer) = &self.flat().kind else {
            return None;
        };
        Some(buffer)
    }

    /// Whether this holds the only reference to its [`buffer`](Self::buffer).
    #[inline]
    pub fn is_unique(&mut self) -> bool {
        !self.is_shared() && !self.flat().is_shared()
    }

    /// The device of the data below it.
    pub fn device(&self) -> Option<&Device> {
        let mut term = self;
        loop {
            if let Some(device) = term.kind.device() {
                return Some(device);
            }
            term = term.inputs.iter().find(|input| input.device_id != 0)?;
        }
    }
}

/// Fails with the first deferred error in some terms, or if they are not all on one device.
pub(crate) fn check_together(site: Site, terms: &[Term]) -> Result<()> {
    terms.iter().try_for_each(|term| term.check().map(drop))?;
    let mut ids = terms
        .iter()
        .map(|term| term.device_id)
        .filter(|&id| id != 0);
    match ids.next() {
        Some(first) if ids.any(|id| id != first) => Err(mismatch(site, terms)),
        _ => Ok(()),
    }
}

#[cold]
fn mismatch(site: Site, terms: &[Term]) -> Error {
    let mut devices: Vec<_> = terms.iter().filter_map(Term::device).collect();
    devices.dedup();
    let [left, right] = [0, 1].map(|at| devices[at].to_string());
    Error::DeviceMismatch { site, left, right }
}

//! Decides which reductions a step can take in, and gives it its reduced dimensions.

use super::{Demand, Fuser, Reducing};
use crate::Shape;
use crate::plan::graph::Primitive;
use crate::plan::limits;
use crate::plan::space::{MapId, fits_on_chip, is_trailing};
use crate::shape::View;

impl Fuser<'_, '_> {
    pub(super) fn is_reduced(&self, dim: usize) -> bool {
        self.reducing
            .is_some_and(|reducing| self.space[reducing.along].strides[dim] != 0)
    }

    /// Whether a map gives each element of a value once, along the kept dimensions or, if
    /// `or_all`, along all of them.
    pub(super) fn is_one_to_one(&self, Demand { id, map, .. }: Demand, or_all: bool) -> bool {
        let moves = || self.space[map].strides.iter().map(|&stride| stride != 0);
        let kept = moves()
            .enumerate()
            .all(|(dim, moves)| moves != self.is_reduced(dim));
        self.space.reach(map) == self.graph[id].shape.size()
            && (kept || or_all && moves().all(|moves| moves))
    }

    /// The map of a reduction's items, if the step can take that reduction in. The first one
    /// decides the reduced dimensions.
    pub(super) fn items(&mut self, demand: Demand) -> Option<MapId> {
        let Primitive::Reduce(_, axes) = self.graph[demand.id].primitive else {
            return None;
        };
        let source = self.graph[demand.id].inputs[0];
        let shape = self.graph[source].shape;
        let (whole, count) = (View::of(&shape), shape.reduced_size(axes));
        let geometry = (shape, axes);
        let one_to_one = self.is_one_to_one(demand, false);
        let along = match self.reducing {
            _ if self.reductions >= limits::REDUCTIONS => return None,
            Some(reducing) => {
                let possible = one_to_one
                    && reducing.geometry == geometry
                    && (!demand.within || fits_on_chip(&shape, axes));
                Some(possible.then_some(reducing.along)?)
            }
            None if one_to_one => None,
            None => Some(self.rows(demand, &shape, axes)?),
        };
        let kept = self.space.through(demand.map, &whole.only(!axes))?;
        let reduced = whole.only(axes).merged();
        if along.is_none() && self.space.dims.len() + reduced.axes.len() > limits::DIMS {
            return None;
        }
        let along = along.unwrap_or_else(|| self.space.extend(count));
        let reduced = self.space.through(along, &reduced)?;
        let items = self.space.sum(kept, reduced);
        if self.reducing.is_none() {
            self.reducing = Some(Reducing {
                geometry,
                along,
                items,
            });
            let stage = self.graph.facts[source].stage;
            self.wish(
                source,
                &shape,
                Demand {
                    id: source,
                    map: items,
                    within: true,
                },
                |other| other <= stage,
            );
        }
        Some(items)
    }

    /// The map along the rows, if the step gives each result of a reduction to the row it came from.
    fn rows(&mut self, Demand { id, map, .. }: Demand, shape: &Shape, axes: u8) -> Option<MapId> {
        let still = self.space[map].strides.clone();
        let along = self.space.counting(|dim| still[dim] == 0);
        let trailing = still
            .iter()
            .skip_while(|&&stride| stride != 0)
            .all(|&stride| stride == 0);
        let fits = fits_on_chip(shape, axes)
            && trailing == is_trailing(shape, axes)
            && self.space.reach(along) == shape.reduced_size(axes)
            && self.space.reach(map) == self.graph[id].shape.size();
        fits.then_some(along)
    }
}

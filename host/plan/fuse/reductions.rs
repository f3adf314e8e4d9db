//! Decides which reductions a step can take in, and gives it its reduced dimensions.

use super::{Demand, Draft, Fuser, Reducing};
use crate::plan::graph::Primitive;
use crate::plan::layout::Order;
use crate::plan::space::{MapId, Space, fits_on_chip, is_trailing};
use crate::plan::{Shape, View, limits};
use evenkeel_ir::ReducerKind;
use std::rc::Rc;

impl Draft {
    pub(super) fn is_reduced(&self, dim: usize) -> bool {
        (self.reducing.as_ref())
            .is_some_and(|reducing| self.space[reducing.along].strides[dim] != 0)
    }
}

impl Fuser<'_> {
    /// Whether a map gives each element of a value once, along the kept dimensions or, if
    /// `or_all`, along all of them.
    pub(super) fn is_one_to_one(&self, Demand { id, map, .. }: Demand, or_all: bool) -> bool {
        let space = &self.draft.space;
        let moves = || space[map].strides.iter().map(|&stride| stride != 0);
        let kept = moves()
            .enumerate()
            .all(|(dim, moves)| moves != self.draft.is_reduced(dim));
        space.reach(map) == self.graph[id].shape.size()
            && (kept || or_all && moves().all(|moves| moves))
    }

    /// The map of a reduction's items, if the step can take that reduction in. The first one
    /// decides the reduced dimensions, and the first that rounds decides their order.
    pub(super) fn items(&mut self, demand: Demand) -> Option<MapId> {
        let Primitive::Reduce(reducer, axes, order) = &self.graph[demand.id].primitive else {
            return None;
        };
        let source = self.graph[demand.id].inputs[0];
        let (shape, axes) = (self.graph[source].shape, *axes);
        let one_to_one = self.is_one_to_one(demand, false);
        let joins = |reducing: &Reducing| {
            one_to_one
                && reducing.geometry == (shape, axes)
                && (!demand.within || fits_on_chip(&shape, axes))
        };
        if self.reductions >= limits::REDUCTIONS || !self.draft.reducing.as_ref().is_none_or(joins)
        {
            return None;
        }
        // A reduction that turns out not to fit must leave the space as it was.
        let (mut space, whole) = (self.draft.space.clone(), View::of(&shape));
        let along = match &self.draft.reducing {
            Some(reducing) => Some(reducing.along),
            None if one_to_one => None,
            None => Some(self.rows(&mut space, demand, &shape, axes)?),
        };
        let kept = space.through(demand.map, &whole.only(!axes))?;
        let along = along.unwrap_or_else(|| space.extend(shape.reduced_size(axes)));
        let reduced = space.through(along, &whole.only(axes))?;
        let items = space.sum(kept, reduced);
        let mut reducing = self.draft.reducing.clone().unwrap_or(Reducing {
            geometry: (shape, axes),
            along,
            items,
            order: None,
            finds_position: false,
            is_resident: !one_to_one,
        });
        reducing.is_resident |= demand.within;
        reducing.finds_position |= matches!(reducer, ReducerKind::ArgMin | ReducerKind::ArgMax);
        if let Some(order) = order {
            reducing.adopt(order, items, &mut space)?;
        }
        let is_row_major = (reducing.order.as_ref()).is_none_or(|order| order.0.is_row_major);
        if space.dims.len() > limits::DIMS || reducing.finds_position && !is_row_major {
            return None;
        }
        // A GPU can hold only a short column on chip and still reduce it in the order of a column.
        let is_columns = (reducing.order.as_ref()).is_some_and(|order| order.0.is_columns);
        if reducing.is_resident && is_columns && shape.reduced_size(axes) > limits::COLUMN_ON_CHIP {
            return None;
        }
        self.draft.space = space;
        if self.draft.reducing.replace(reducing).is_none() {
            let (depth, id, map) = (self.graph.facts[source].depth, source, items);
            self.offer_siblings(
                Demand {
                    id,
                    map,
                    within: true,
                },
                &shape,
                |other| other <= depth,
            );
        }
        Some(items)
    }

    /// The map along the rows, if the step gives each result of a reduction to the row it came from.
    fn rows(&self, space: &mut Space, demand: Demand, shape: &Shape, axes: u8) -> Option<MapId> {
        let still = space[demand.map].strides.clone();
        let along = space.counting(|dim| still[dim] == 0);
        let trailing = (still.iter().skip_while(|&&stride| stride != 0)).all(|&stride| stride == 0);
        let fits = fits_on_chip(shape, axes)
            && trailing == is_trailing(shape, axes)
            && space.reach(along) == shape.reduced_size(axes)
            && space.reach(demand.map) == self.graph[demand.id].shape.size();
        fits.then_some(along)
    }
}

impl Reducing {
    /// Gives the step the order of a reduction with these items, unless it has another, or has split
    /// the reduced dimensions further. They cannot be split afterwards.
    fn adopt(&mut self, order: &Rc<Order>, items: MapId, space: &mut Space) -> Option<()> {
        let positions = space.through_each_axis(items, &order.positions)?;
        let adopted = (order.clone(), positions);
        let reduced_dims = space[self.along]
            .strides
            .iter()
            .filter(|&&stride| stride != 0);
        let fits = reduced_dims.count() == order.reduced_dims
            && *self.order.get_or_insert(adopted.clone()) == adopted;
        space.frozen = Some(self.along);
        fits.then_some(())
    }
}

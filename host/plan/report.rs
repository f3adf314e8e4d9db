//! A plan, for people to read.

use super::{Buffer, Plan, Reason, Shape, Stage};
use crate::Site;
use evenkeel_ir::DType;
use indexmap::IndexSet;
use std::fmt;

/// What evaluating an expression takes; see [`Expr::plan`](crate::Expr::plan).
///
/// It prints a line for each launch: its operations, the shapes that it reads and writes, and for
/// each temporary its bytes, the reason for it and the line that made it. The wording may change.
#[derive(Clone)]
pub struct PlanReport {
    lines: Vec<String>,
}

impl PlanReport {
    /// `sites` has the site of each of the program's instructions. The plan is made for its sizes.
    pub(crate) fn new(plan: &Plan, sites: &[Option<Site>]) -> Self {
        let printer = Printer { plan, sites };
        let line = |(number, stage)| format!("{number}. {}", printer.stage(stage));
        let lines = (1usize..).zip(&plan.stages).map(line).collect();
        Self { lines }
    }

    /// The number of launches.
    pub fn launches(&self) -> usize {
        self.lines.len()
    }
}

impl fmt::Display for PlanReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.lines.join("\n"))
    }
}

impl fmt::Debug for PlanReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

struct Printer<'a> {
    plan: &'a Plan,
    sites: &'a [Option<Site>],
}

impl Printer<'_> {
    fn stage(&self, stage: &Stage) -> String {
        let sites: IndexSet<_> = (stage.origins.iter())
            .filter_map(|&origin| self.sites[origin].map(|site| (site.op, site.location)))
            .collect();
        let operations = list(sites.iter().map(|site| site.0.into()), "copy");
        let read = |&(slot, ref shape, dtype): &(usize, Shape, DType)| {
            self.name(slot).unwrap_or_default() + &array(shape, dtype)
        };
        let written: IndexSet<_> = stage
            .slots()
            .filter(|used| used.1)
            .map(|used| used.0)
            .collect();
        let (reads, writes) = (
            stage.reads.iter().map(read),
            written.iter().map(|&slot| self.write(stage, slot)),
        );
        format!(
            "{operations}: reads {}; writes {}",
            list(reads, "nothing"),
            list(writes, "nothing")
        )
    }

    fn buffer(&self, slot: usize) -> Option<&Buffer> {
        self.plan.buffers.get(slot.checked_sub(self.plan.inputs)?)
    }

    /// What a temporary is called, and a space.
    fn name(&self, slot: usize) -> Option<String> {
        let buffer = self
            .buffer(slot)
            .filter(|buffer| buffer.reason != Reason::Result);
        buffer.map(|_| format!("t{} ", slot - self.plan.inputs))
    }

    fn write(&self, stage: &Stage, slot: usize) -> String {
        let Some(buffer) = self.buffer(slot) else {
            return "its target in place".into();
        };
        let array = self.name(slot).unwrap_or_default() + &array(&buffer.shape, buffer.dtype);
        if !stage.allocates.contains(&slot) {
            return array;
        }
        let sizes = buffer.shape.iter().map(|size| size.sample() as u128);
        let bytes = sizes.product::<u128>() * buffer.dtype.size() as u128;
        let site = self.sites[buffer.origin].map_or("a scalar".into(), |site| site.to_string());
        let reason = match buffer.reason {
            Reason::Result => "is a result",
            Reason::Reduction => "is a reduction that cannot share its user's launch",
            Reason::Concat => "is joined in memory",
            Reason::GatherSource => "is the source of a gather",
            Reason::NotStrided => "is read in a way that strides cannot express",
            Reason::CostlyBroadcast => "is costly, and is broadcast",
            Reason::Reused => "would be computed too often",
            Reason::Limit => "does not fit in its user's launch",
            Reason::Scatter => "is accumulated in memory",
            Reason::IndexCheck => "has indices to check that no result uses",
        };
        format!("{array} (a temporary of {bytes} bytes: {site} {reason})")
    }
}

fn array(shape: &Shape, dtype: DType) -> String {
    format!("{dtype:?}{shape:?}").to_lowercase()
}

fn list(items: impl Iterator<Item = String>, none: &str) -> String {
    let items: Vec<String> = items.collect();
    if items.is_empty() {
        none.into()
    } else {
        items.join(", ")
    }
}

//! Runs plans on a back end, and keeps its pool of memory.

mod backend;
mod pool;

pub(crate) use crate::device::runtime::Runtime;
pub(crate) use backend::{Backend, RECEIVED_BYTES};
pub(crate) use pool::Pool;

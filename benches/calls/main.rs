//! The fixed cost of a call.

fn main() {}

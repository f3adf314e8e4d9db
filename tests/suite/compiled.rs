//! Compiled functions and printed plans.

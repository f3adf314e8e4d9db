//! A reduction has the same bits whatever is evaluated beside it or after it.

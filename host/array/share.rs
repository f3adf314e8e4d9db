//! Sharing GPU memory with other libraries, without copies.

//! The CPU device under the settings, limits and thread states of its process.

//! End-to-end tests that are safe on any machine: each records only what it starts.

mod containers;

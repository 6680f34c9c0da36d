//! Finds mapping bugs.

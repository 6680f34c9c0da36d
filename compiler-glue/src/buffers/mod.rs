//! A C interface.

//! The coprocessor's part in finding mapping bugs.

//! The device's end of host calls.

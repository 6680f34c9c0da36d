//! Serves device code that calls the host.

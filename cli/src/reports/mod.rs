//! Runs a program, and collects what its processes report.

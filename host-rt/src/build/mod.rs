//! Builds, links and exports device programs.

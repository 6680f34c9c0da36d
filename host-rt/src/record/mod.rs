//! Saves a region, and runs it again alone.

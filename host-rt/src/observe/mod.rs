//! What tools see of the engine's work.

//! LLVM 22's liboffload, over the engine's direct interface.

mod answer;
mod areas;
mod arguments;
mod devices;
mod exports;
mod failure;
mod memory;
mod processor;
mod programs;
mod queues;
mod session;

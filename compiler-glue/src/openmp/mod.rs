//! The interface of LLVM's libomptarget, as clang, icx and flang call it.

mod constructs;
mod copies;
mod crash;
mod devices;
mod diagnostics;
mod interop;
mod items;
mod kernel_language;
mod latecomers;
mod legacy;
pub mod libomp;
mod memory;
mod ompt;
pub mod registration;
mod repeat;
mod replay;
mod site;
mod strided;

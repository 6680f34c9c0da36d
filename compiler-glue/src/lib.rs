//! The C interfaces. Each decodes its arguments, calls the engine and encodes the result.

mod boundary;
mod buffers;
mod calls;
mod check;
mod flang;
mod handles;
mod intel;
mod liboffload;
mod locks;
mod openmp;
mod plugin;
mod rectangle;

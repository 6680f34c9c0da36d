//! The C interfaces. Each decodes its arguments, calls the engine and encodes the result.

mod boundary;
mod flang;
mod intel;
mod openmp;
mod rectangle;

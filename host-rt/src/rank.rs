//! This process's place in an MPI job.

//! Where offload time and bytes go.

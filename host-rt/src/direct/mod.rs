//! Devices without mappings: buffers, queues, events and kernels.

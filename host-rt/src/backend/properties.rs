//! What a device and its kernels allow.

/// Zero stands for a figure that the device does not have.
#[derive(Clone, Debug, Default)]
pub struct Properties {
    pub vendor: String,
    /// The PCI number of the vendor.
    pub vendor_id: u32,
    pub driver_version: String,
    pub compute_units: u32,
    pub clock_mhz: u32,
    pub memory_clock_mhz: u32,
    /// The width of a warp or wavefront.
    pub lanes: u32,
    pub max_group_items: u32,
    pub max_group_size: [u32; 3],
    pub max_groups: [u32; 3],
    /// The memory that the items of one group can share.
    pub max_shared_bytes: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct KernelLimits {
    pub max_group_items: u32,
    /// The group size that keeps the device fullest.
    pub best_group_items: u32,
    pub static_shared_bytes: u32,
    pub private_bytes: u32,
}

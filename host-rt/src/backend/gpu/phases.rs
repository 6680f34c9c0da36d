//! An image's constructors and destructors, each run by a kernel that the compiler adds.

use std::borrow::Cow;
use std::ffi::{CStr, CString};

use crate::{Image, Target};

pub struct Phase {
    /// NVIDIA's, and AMD's.
    kernels: [&'static CStr; 2],
    /// A cubin has no `.init_array`. Each function's address is in a global of its own, whose
    /// name ends in its priority, and the kernel walks the array that the host builds from them.
    cell_prefix: &'static [u8],
    pub bounds: [&'static CStr; 2],
}

pub const CONSTRUCTORS: Phase = Phase {
    kernels: [c"nvptx$device$init", c"amdgcn.device.init"],
    cell_prefix: b"__init_array_object_",
    bounds: [c"__init_array_start", c"__init_array_end"],
};

pub const DESTRUCTORS: Phase = Phase {
    kernels: [c"nvptx$device$fini", c"amdgcn.device.fini"],
    cell_prefix: b"__fini_array_object_",
    bounds: [c"__fini_array_start", c"__fini_array_end"],
};

impl Phase {
    /// The kernel and the cells, if the image has anything to run.
    pub fn in_image(&self, image: &Image) -> Option<(&'static CStr, Vec<CString>)> {
        let [nvidia, amd] = self.kernels;
        let mut names = image.symbols().map(|symbol| symbol.name);
        if let Target::Amdgpu(_) = image.target() {
            let is_descriptor = |name: &[u8]| name.strip_suffix(b".kd") == Some(amd.to_bytes());
            return names.any(is_descriptor).then_some((amd, Vec::new()));
        }
        Some((nvidia, self.cells_by_priority(names))).filter(|(_, cells)| !cells.is_empty())
    }

    /// Ascending for both phases: the destructors' kernel walks its array backwards.
    fn cells_by_priority<'a>(&self, names: impl Iterator<Item = &'a [u8]>) -> Vec<CString> {
        let priority = |name: &CString| name.to_str().ok()?.rsplit('_').next()?.parse::<u32>().ok();
        let cells = names.filter(|name| name.starts_with(self.cell_prefix));
        let mut cells: Vec<_> = cells.filter_map(|name| CString::new(name).ok()).collect();
        cells.sort_by_key(priority);
        cells
    }
}

/// The bytes to load. HIP itself runs the kernels that the metadata marks, and would do so before
/// the image has its environment or can call the host, so it is not shown those marks.
pub fn unmarked(image: &Image) -> Cow<'_, [u8]> {
    const MARKS: [&[u8]; 2] = [b"\xa5.kind\xa4init", b"\xa5.kind\xa4fini"];
    const NO_MARK: &[u8] = b"\xa5.kind\xa4none";
    let mut bytes = Cow::Borrowed(image.bytes());
    for (_, note) in image.sections().filter(|(name, _)| *name == b".note") {
        let start = note.as_ptr() as usize - image.bytes().as_ptr() as usize;
        for (at, _) in (start..).zip(note.windows(NO_MARK.len())).filter(|it| MARKS.contains(&it.1))
        {
            bytes.to_mut()[at..][..NO_MARK.len()].copy_from_slice(NO_MARK);
        }
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constructors_are_ordered_by_number_and_then_by_position() {
        let names = [
            "__init_array_object_z_1f_65535",
            "__fini_array_object_d_1f_1",
            "__init_array_object_a_1f_65535",
            "__init_array_object_b_1f_900",
            "__init_array_start",
        ];
        let cells = CONSTRUCTORS.cells_by_priority(names.iter().map(|name| name.as_bytes()));
        let cells: Vec<_> = cells.iter().map(|cell| cell.to_str().unwrap()).collect();
        assert_eq!(cells, [names[3], names[0], names[2]]);
    }
}

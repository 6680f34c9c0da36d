//! What is measured. A program takes a case's name and prints `NAME FIGURE`, or `NAME WRONG`.

use std::path::{Path, PathBuf};

use ferry_tests::{Compiler, repository};

pub struct Group {
    pub title: &'static str,
    pub unit: &'static str,
    /// Each source in `benches`, with the names of its cases.
    pub programs: &'static [(&'static str, &'static [&'static str])],
    /// Two cases, the first of which should cost little more than the second.
    pub pairs: &'static [(&'static str, &'static str)],
}

/// The one case that is timed from outside.
pub const START_TO_END: &str = "start_to_end";

/// No peer has this interface.
const INTEL: &str = "intel.c";

/// Its peer is PoCL.
const BUFFERS: &str = "buffers.c";

const LIBOFFLOAD: &str = "liboffload.c";

pub const GROUPS: &[Group] = &[
    Group { title: "overheads", unit: "µs", programs: &[("overheads.c", OVERHEADS)], pairs: &[] },
    Group {
        title: "applications",
        unit: "ms",
        programs: &[
            ("applications/solver.c", &["solver_1000", "solver_200000"]),
            ("applications/stencil.c", &["stencil_64", "stencil_1024"]),
            ("applications/first_port.c", &["first_port_1000", "first_port_200000"]),
            ("applications/cells.c", &["cells_200", "cells_5000"]),
        ],
        pairs: &[],
    },
    Group {
        title: "start-up",
        unit: "ms",
        programs: &[("trivial.c", &[START_TO_END])],
        pairs: &[],
    },
    Group {
        title: "memory",
        unit: "MiB",
        programs: &[("trivial.c", &["peak_memory"])],
        pairs: &[],
    },
    Group {
        title: "scaling",
        unit: "ns a mapping",
        programs: &[
            ("scaling.c", &["table_1000", "table_10000", "table_100000", "table_1000000"]),
            ("scaling.c", &["deep_1000", "deep_10000", "deep_100000", "deep_1000000"]),
        ],
        pairs: &[("table_1000000", "table_1000"), ("deep_1000000", "deep_1000")],
    },
    Group {
        title: "fortran",
        unit: "µs",
        programs: &[("fortran.f90", &["scalar_result", "explicit_20", "allocatable_20"])],
        pairs: &[("allocatable_20", "explicit_20")],
    },
    Group {
        title: "small buffer operations",
        unit: "µs",
        programs: &[
            (BUFFERS, &["write_64", "read_4K", "copy_4K", "fill_4K", "rect_4K", "map_4K"]),
            (BUFFERS, &["add_1K", "mirror_1K", "waited_write_64", "waited_add_1K"]),
        ],
        pairs: &[],
    },
    Group {
        title: "large buffer operations",
        unit: "µs",
        programs: &[
            (BUFFERS, &["copy_1M", "fill_1M", "rect_1M", "add_1M", "mirror_1M"]),
            (BUFFERS, &["write_64M", "read_64M", "copy_64M", "fill_64M", "rect_64M", "add_64M"]),
        ],
        pairs: &[],
    },
    Group {
        title: "intel regions",
        unit: "µs",
        programs: &[(INTEL, &["empty_region", "eight_values", "eight_buffers"])],
        pairs: &[],
    },
    Group {
        title: "intel 64 MiB in and out",
        unit: "ms",
        programs: &[(INTEL, &["two_copies_64M", "buffer_64M", "value_64M"])],
        pairs: &[("buffer_64M", "two_copies_64M"), ("value_64M", "two_copies_64M")],
    },
    Group {
        title: "intel scattered data",
        unit: "ns each",
        programs: &[
            (INTEL, &["runs_1000", "runs_10000", "runs_100000"]),
            (INTEL, &["pointers_1000", "pointers_10000", "pointers_100000"]),
        ],
        pairs: &[("runs_100000", "runs_1000"), ("pointers_100000", "pointers_1000")],
    },
    Group {
        title: "liboffload",
        unit: "ns",
        programs: &[
            (LIBOFFLOAD, &["ol_init_shut_down", "ol_device_name", "ol_host_copy_64"]),
            (LIBOFFLOAD, &["ol_alloc_free", "ol_alloc_free_managed", "ol_copy_64"]),
            (LIBOFFLOAD, &["ol_queued_copy_64", "ol_queued_fill_64", "ol_launch"]),
            (LIBOFFLOAD, &["ol_queued_launch", "ol_round_trip", "ol_event", "ol_host_function"]),
        ],
        pairs: &[],
    },
    Group {
        title: "liboffload on 64 MiB",
        unit: "ms",
        programs: &[(
            LIBOFFLOAD,
            &["ol_host_copy_64M", "ol_copy_64M", "ol_fill_64M", "ol_launch_64M"],
        )],
        pairs: &[],
    },
];

const OVERHEADS: &[&str] = &[
    "resident_loop",
    "scalar_result",
    "resident_dot",
    "eight_small_maps",
    "update_to_4K",
    "update_from_4K",
    "update_to_1M",
    "update_from_1M",
    "update_to_16M",
    "update_from_16M",
    "update_to_512M",
    "update_from_512M",
    "map_tofrom_256K",
    "map_tofrom_64M",
    "enter_exit_10000",
    "threads_8x100",
    "nowait_chain_100",
    "halo_column_1024",
    "deep_copy_2000",
];

pub struct Case {
    pub name: &'static str,
    pub source: PathBuf,
}

impl Group {
    /// The cases whose name or group contains one of `filters`; all, if there is none.
    pub fn cases(&self, filters: &[String]) -> Vec<Case> {
        let matches = |text: &str| filters.iter().any(|filter| text.contains(filter));
        let all = self.programs.iter().flat_map(|&(source, names)| {
            names.iter().map(move |name| Case { name, source: repository("benches").join(source) })
        });
        all.filter(|case| filters.is_empty() || matches(self.title) || matches(case.name)).collect()
    }
}

impl Case {
    pub fn is_intel(&self) -> bool {
        self.source.ends_with(INTEL)
    }

    pub fn is_of_buffers(&self) -> bool {
        self.source.ends_with(BUFFERS)
    }

    pub fn is_of_liboffload(&self) -> bool {
        self.source.ends_with(LIBOFFLOAD)
    }

    pub fn suits(&self, compiler: Compiler) -> bool {
        if self.is_intel() || self.is_of_liboffload() || self.is_of_buffers() {
            return compiler == Compiler::CLANG_22;
        }
        // `icx -fiopenmp` passes no descriptor for a strided update, so no runtime can do one.
        let impossible = compiler == Compiler::ICX_INTEL && self.name.starts_with("halo_column");
        compiler.driver(&self.source).is_some() && !impossible
    }

    /// The name of its program in a folder of built ones.
    pub fn program(&self) -> &Path {
        self.source.file_stem().unwrap_or_default().as_ref()
    }
}

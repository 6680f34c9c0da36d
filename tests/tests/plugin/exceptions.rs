//! The OpenMP cases that depend on what the loader does, and not on its plugin.

use ferry_tests::Case;

/// Programs or single cases, and why they fail. Each fails with LLVM's own plugin too.
const EXCEPTIONS: &[(&str, &str)] = &[
    ("halo_updates", "libomptarget 18 gets strided updates wrong"),
    ("devices::offload_disabled", "libomptarget 18 counts devices that are disabled"),
    (
        "dlopen_lifecycle libraries::loaded_by_many_threads",
        "libomptarget 18 reads the images of libraries that have been closed",
    ),
    ("globals::resident", "libomptarget 18 maps no globals before the first region"),
    (
        "batched_copies::spans globals::pointer_of_the_host mapper_refcount_leak mappers structs",
        "libomptarget 18 leaves mappings behind, or detaches pointers wrongly",
    ),
    ("interop", "libomptarget 18 crashes in a query of omp_interop_none"),
    ("map_to_from_order part_before_whole", "libomptarget 18 depends on the order of clauses"),
    (
        "memory_routines::allocators memory_routines::refusals",
        "libomptarget 18 answers these routines differently",
    ),
    ("steady_state", "libomptarget 18 allocates in each construct"),
    ("unified_memory::served", "libomptarget 18 misses clang 19's `requires`, so `close` is idle"),
    ("use_device_ptr_unmapped", "libomptarget 18 turns an unmapped pointer into null"),
];

pub fn reason(name: &str, case: &Case) -> Option<&'static str> {
    let covers = |entry: &str| name == entry || name.split("::").next() == Some(entry);
    let listed = EXCEPTIONS.iter().find(|(entries, _)| entries.split(' ').any(covers));
    listed
        .map(|(_, reason)| *reason)
        .or(case.expects_message().then_some("it tests a message of Ferry's own libomptarget"))
}

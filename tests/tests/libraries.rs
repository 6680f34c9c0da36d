//! The names under which existing binaries find Ferry.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use ferry_tests::{Ferry, Result, about, loader18};
use object::read::elf::{ElfFile64, Sym};
use object::{Endianness, elf};

/// Each exported function with its default version, as `readelf` shows after `@@`.
fn functions(library: &Path) -> Result<BTreeMap<String, Option<String>>> {
    let bytes = fs::read(library).map_err(about(library))?;
    read_functions(&bytes).map_err(|error| format!("{}: {error}", library.display()))
}

fn read_functions(bytes: &[u8]) -> object::Result<BTreeMap<String, Option<String>>> {
    let file = ElfFile64::<Endianness>::parse(bytes)?;
    let (endian, symbols) = (file.endian(), file.elf_dynamic_symbol_table());
    let versions = file.elf_section_table().versions(endian, bytes)?.unwrap_or_default();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let mut functions = BTreeMap::new();
    for (index, symbol) in symbols.enumerate() {
        if symbol.st_type() == elf::STT_FUNC && !symbol.is_undefined(endian) {
            let index = versions.version_index(endian, index);
            let version = versions.version(index)?.filter(|_| !index.is_hidden());
            let name = text(symbols.symbol_name(endian, symbol)?);
            functions.insert(name, version.map(|version| text(version.name())));
        }
    }
    Ok(functions)
}

#[test]
fn every_function_of_stock_libomptarget_is_there_with_its_version() -> Result {
    let lib = Ferry::built()?.lib();
    for major in [19, 22] {
        let soname = format!("libomptarget.so.{major}.1");
        let stock = functions(format!("/usr/lib/llvm-{major}/lib/{soname}").as_ref())?;
        assert!(stock.len() > 60, "stock {soname} has only {} functions", stock.len());
        for file in [soname.as_str(), "libomptarget.so"] {
            let ours = functions(&lib.join(file))?;
            let missing: Vec<_> =
                stock.iter().filter(|(name, v)| ours.get(*name) != Some(v)).collect();
            assert!(missing.is_empty(), "{file} lacks {missing:?}");
            assert!(ours.values().all(|version| version.as_deref() == Some("VERS1.0")));
        }
    }
    Ok(())
}

#[test]
fn every_function_of_stock_liboffload_is_there_with_its_version() -> Result {
    let soname = "libLLVMOffload.so.22.1";
    let mut expected = functions(&Path::new("/usr/lib/llvm-22/lib").join(soname))?;
    assert_eq!(expected.len(), 2 * 35);
    for ending in ["", "WithCodeLoc"] {
        expected.insert(format!("olPlatformRegisterRPCCallback{ending}"), Some("VERS1.0".into()));
    }
    assert_eq!(functions(&Ferry::built()?.lib().join(soname))?, expected);
    Ok(())
}

#[test]
fn each_plugin_has_the_36_entries_and_the_one_more_that_its_loader_asks_for() -> Result {
    for target in ["x86_64", "cuda", "amdgpu"] {
        let soname = format!("libomptarget.rtl.{target}.so");
        let ours = functions(&Ferry::built()?.lib().join(&soname))?;
        assert_eq!(ours.len(), 37);
        if loader18::absence().is_none() {
            assert_eq!(ours, functions(&loader18::libraries().join(soname))?);
        }
    }
    Ok(())
}

const INTEL_BOTH: &str = "__offload_set_version __offload_register_tables \
    __offload_unregister_tables _Offload_number_of_devices _Offload_get_device_number \
    _Offload_get_physical_device_number omp_set_default_device omp_get_default_device \
    omp_get_num_devices _Z16__offload_mallocmm";
const INTEL_WRAPPED: &str = "set_num_threads get_max_threads get_num_procs set_dynamic \
    get_dynamic set_nested get_nested set_schedule get_schedule init_lock destroy_lock set_lock \
    unset_lock test_lock init_nest_lock destroy_nest_lock set_nest_lock unset_nest_lock \
    test_nest_lock";
const INTEL_TARGET: &str = "__offload_target_main __offload_target_enter __offload_target_leave";
const INTEL_HOST: &str = "__offload_target_acquire __offload_target_acquire1 \
    __offload_target_acquire2 __offload_offload __offload_offload1 __offload_offload2 \
    __offload_offload3 __offload_offload_call_count __offload_register_image \
    __offload_unregister_image __offload_target_image_is_executable \
    __offload_register_task_callback _Offload_signaled _Offload_report \
    _Offload_find_associated_mic_memory _Offload_stream_create _Offload_stream_destroy \
    _Offload_stream_delete _Offload_stream_completed _Offload_stream_is_empty \
    _Offload_device_streams_completed omp_get_initial_device omp_target_alloc omp_target_free \
    omp_target_is_present omp_target_memcpy omp_target_memcpy_rect omp_target_associate_ptr \
    omp_target_disassociate_ptr _Z21omp_target_is_presentPvi _Z17omp_target_memcpyPvS_mmmii \
    _Z22omp_target_memcpy_rectPvS_miPKmS1_S1_S1_S1_ii _Z24omp_target_associate_ptrPvS_mmi \
    _Z27omp_target_disassociate_ptrPvi _Z23__offload_console_tracei";

#[test]
fn the_intel_libraries_have_every_function_and_no_versions() -> Result {
    let lib = Ferry::built()?.lib();
    for (side, own) in [("host", INTEL_HOST), ("target", INTEL_TARGET)] {
        let ours = functions(&lib.join(format!("liboffloadmic_{side}.so.5")))?;
        let wrappers = INTEL_WRAPPED.split(' ').map(|routine| format!("omp_{routine}_target"));
        let all = own.split(' ').chain(INTEL_BOTH.split(' ')).map(String::from).chain(wrappers);
        let missing: Vec<_> = all.filter(|name| !ours.contains_key(name)).collect();
        assert!(missing.is_empty(), "the {side} library lacks {missing:?}");
        assert!(ours.values().all(Option::is_none));
    }
    Ok(())
}

/// `build.rs` reads the source, so it would miss an entry point whose name a macro assembles.
#[test]
fn every_entry_point_of_the_core_has_its_trampoline() -> Result {
    let lib = Ferry::built()?.lib();
    let core = functions(&lib.join("libferry.so"))?;
    for (prefix, file) in [
        ("ferry_openmp_", "libomptarget.so"),
        ("ferry_ol_", "libLLVMOffload.so.22.1"),
        ("ferry_michost_", "liboffloadmic_host.so.5"),
        ("ferry_mictarget_", "liboffloadmic_target.so.5"),
    ] {
        let expected: Vec<_> = core.keys().filter_map(|name| name.strip_prefix(prefix)).collect();
        assert_eq!(functions(&lib.join(file))?.into_keys().collect::<Vec<_>>(), expected);
    }
    Ok(())
}

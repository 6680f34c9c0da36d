//! Builds the benchmark programs into one folder.

use std::fs;
use std::path::Path;

use ferry_tests::{Build, Compiler, Ferry, Result, about, repository, run, toolchains};

use crate::cases::Case;

/// What the stock runtime lacks to run flang's serial regions.
pub const FLANG_CALLS: &str = "flang_calls.so";
pub const STOCK_22: &str = "/usr/lib/llvm-22/lib";

pub fn build(cases: &[Case], compiler: Compiler, folder: &Path) -> Result {
    fs::create_dir_all(folder).map_err(about(folder))?;
    let save = |build: Build, name: &Path| {
        fs::copy(build.finish()?, folder.join(name)).map(drop).map_err(about(folder))
    };
    for same_source in cases.chunk_by(|a, b| a.source == b.source) {
        let case = &same_source[0];
        if case.is_intel() {
            let mut cc = Ferry::built()?.command("cc");
            cc.args(["--regions", "--compiler"]).arg(toolchains().join("bin/clang-22")).arg("-O2");
            run(cc.arg(&case.source).arg("-o").arg(folder.join(case.program())))?.succeeded()?;
            continue;
        }
        if case.is_of_liboffload() {
            let build =
                Build::new("cc", &case.source).flags(["-O3", "-I"]).flags([repository("include")]);
            save(build.clone().flags(["-DKERNELS", "-shared", "-fPIC"]), "liboffload.so".as_ref())?;
            let stock = ["-I/usr/lib/llvm-22/include", "-L", STOCK_22, "-lLLVMOffload"];
            save(build.flags(stock).flags([format!("-Wl,-rpath,{STOCK_22}")]), case.program())?;
            continue;
        }
        let build = match case.is_of_buffers() {
            true => Build::new("cc", &case.source).on_api(Ferry::built()?).flags(["-lOpenCL"]),
            false => compiler.build(&case.source)?,
        };
        save(build.flags(["-O2", "-lm"]), case.program())?;
    }
    if compiler == Compiler::FLANG_22 {
        let calls = Build::new("cc", &repository("benches/flang_calls.c"));
        save(calls.flags(["-O2", "-shared", "-fPIC"]), FLANG_CALLS.as_ref())?;
    }
    Ok(())
}

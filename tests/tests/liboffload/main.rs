//! The programs in `programs/liboffload` on every device, and LLVM's own client.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::OnceLock;
use std::{env, fs};

use ferry_host_rt::build::{self, Source};
use ferry_tests::{Build, Case, Compiler, Device, Ferry, Program, Result};
use ferry_tests::{about, bundle, gpu, repository, run, toolchains};
use libtest_mimic::{Arguments, Completion, Trial};

const LLVM: &str = "/usr/lib/llvm-22";
const PROGRAMS: [&str; 6] = ["devices", "memory", "mistakes", "programs", "queues", "host_calls"];

fn main() -> Result<ExitCode> {
    // Cargo would build everything again with another `CUDA_HOME`.
    Ferry::built()?;
    // SAFETY: there is no other thread yet.
    unsafe { env::set_var("CUDA_HOME", toolchains().join("nvrtc")) };
    let mut trials = vec![
        Trial::test("device_info_lists_every_device", || Ok(device_info_lists_every_device()?)),
        Trial::test("a_bad_setting_fails_the_start", || Ok(a_bad_setting_fails_the_start()?)),
        Trial::test("the_example_runs", || Ok(the_example_runs()?)),
    ];
    for device in Device::ALL {
        for name in PROGRAMS {
            let cases = Program::read(&source(name))?.cases;
            trials.extend(cases.into_iter().map(|case| trial(name, case, device)));
        }
    }
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}

fn source(name: &str) -> PathBuf {
    repository(format!("tests/programs/liboffload/{name}.c"))
}

fn cc(source: &Path) -> Build {
    let build = Build::new("cc", source).flags(["-Wall", "-Wextra", "-Werror", "-I"]);
    build.flags([repository("include")])
}

fn cpu_image(source: &Path) -> Result<PathBuf> {
    cc(source).flags(["-O1", "-DKERNELS", "-shared", "-fPIC"]).finish()
}

/// A stand-in driver reads this image, and runs the kernels of the CPU's.
fn gpu_image(kind: &str) -> Result<PathBuf> {
    static BUILT: [OnceLock<Result<PathBuf>>; 2] = [const { OnceLock::new() }; 2];
    let (index, target) = if kind == "cuda" { (0, "sm_90") } else { (1, "gfx90a") };
    let key = format!("liboffload-{target}");
    let build = || {
        let text = fs::read_to_string(source("kernels")).map_err(about("kernels.c"))?;
        let built = build::from_source(target.parse()?, &Source::new(&text));
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(&key);
        fs::create_dir_all(&folder).map_err(about(&folder))?;
        let path = folder.join("image");
        let image = built.map_err(|error| error.to_string())?.image;
        fs::write(&path, image.bytes()).map_err(about(&path)).map(|()| path.clone())
    };
    BUILT[index].get_or_init(|| bundle::kept(&key, "image".as_ref(), build)).clone()
}

/// Links with LLVM's library, unless the program calls the function that it lacks.
fn client(source: &Path) -> Result<PathBuf> {
    let build = cc(source).flags([format!("-isystem{LLVM}/include")]);
    let build = match ["mistakes.c", "host_calls.c"].iter().any(|name| source.ends_with(name)) {
        true => build.on_api(Ferry::built()?),
        false => build.flags([format!("-L{LLVM}/lib"), format!("-Wl,-rpath,{LLVM}/lib")]),
    };
    build.flags(["-lLLVMOffload"]).finish()
}

fn trial(name: &'static str, case: Case, device: Device) -> Trial {
    let title = format!("{name}::{}::{}", case.name.as_deref().unwrap_or_default(), device.name());
    Trial::ignorable_test(title, move || {
        if let Some(reason) = device.skip_reason(&case, Compiler::CLANG_22) {
            return Ok(Completion::ignored_with(reason));
        }
        let mut command = device.run(&client(&source(name))?)?;
        let kernels = cpu_image(&source(if name == "host_calls" { name } else { "kernels" }))?;
        command.env("FERRY_EMU_DEVICES", "2").env("FERRY_EMU_MEMORY", "256m");
        command.env("KERNELS", &kernels).env("STAND_IN_TWIN", &kernels);
        if name == "programs" && device.is_gpu() {
            command.env("KERNELS", gpu_image(device.kind())?);
        }
        case.prepare(&mut command);
        case.judge(&run(&mut command)?)?;
        Ok(Completion::Completed)
    })
}

fn device_info_lists_every_device() -> Result {
    let mut command = Ferry::built()?.command("run");
    command.arg("llvm-offload-device-info-22").env("FERRY_EMU_DEVICES", "2");
    let drivers = env::join_paths([gpu::stand_in()?, gpu::hip_stand_in()?]).unwrap_or_default();
    command.env("FERRY_DEVICE", "emu,host,cuda,hip").env("LD_LIBRARY_PATH", drivers);
    let outcome = run(&mut command)?.succeeded()?;
    outcome.expect(outcome.stderr.is_empty(), "no complaint")?;
    let emu = "Platform Name: Ferry emulated coprocessor";
    let names = [emu, "emu-1", "host-0", "CUDA stand-in", "AMDGPU", "Virtual Host Device"];
    names.iter().try_for_each(|name| outcome.expect(outcome.stdout.contains(name), name))
}

fn a_bad_setting_fails_the_start() -> Result {
    let mut command = Ferry::built()?.command("run");
    command.arg(client(&source("devices"))?).arg("iteration");
    let outcome = run(command.env("FERRY_DEVICE", "gpu"))?;
    outcome.expect(outcome.stderr.contains("olInit: FERRY_DEVICE"), "the setting's name")
}

fn the_example_runs() -> Result {
    let source = repository("examples/liboffload.c");
    let outcome = run(Ferry::built()?.run("emu", &client(&source)?).arg(cpu_image(&source)?))?;
    outcome.expect(outcome.status.success() && outcome.stdout == "y[1023] = 2047\n", "its result")
}

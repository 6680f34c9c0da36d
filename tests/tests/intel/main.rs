//! The Intel offload interface, from gcc, clang and icx, on every CPU device.

mod gpus;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::{Arc, OnceLock};

use ferry_tests::{Compiler, Ferry, Outcome, Result, about, repository, run, toolchains};
use libtest_mimic::{Arguments, Completion, Trial};

const CASE_FILES: [&str; 9] =
    ["main", "costs", "regions", "values", "buffers", "fortran", "pointers", "control", "mistakes"];
const DEVICES: [&str; 2] = ["emu", "host"];

#[derive(Clone, Copy)]
struct Toolchain {
    name: &'static str,
    /// For C and for C++.
    drivers: [&'static str; 2],
}

const GCC: Toolchain = Toolchain { name: "gcc", drivers: ["gcc", "g++"] };
const CLANG: Toolchain = Toolchain { name: "clang", drivers: ["clang-22", "clang++-22"] };
const ICX: Toolchain = Toolchain { name: "icx", drivers: ["icx", "icpx"] };

impl Toolchain {
    /// `ferry cc --regions`, ready for its arguments.
    fn command(self, source: &Path) -> Result<Command> {
        let driver = self.drivers[usize::from(source.extension() == Some("cpp".as_ref()))];
        let folder = if self.name == GCC.name { PathBuf::new() } else { toolchains().join("bin") };
        let mut command = Ferry::built()?.command("cc");
        command.arg("--regions").arg("--compiler").arg(folder.join(driver));
        Ok(command)
    }

    fn build(self, name: &str, sources: &[PathBuf], flags: &[&str]) -> Result<PathBuf> {
        let output = scratch(&format!("{name}-{}", self.name))?;
        let mut command = self.command(&sources[0])?;
        run(command
            .args(["-O1", "-Wall", "-Werror"])
            .args(flags)
            .args(sources)
            .arg("-o")
            .arg(&output))?
        .succeeded()?;
        Ok(output)
    }

    fn trial(self, name: &str, test: impl FnOnce() -> Result + Send + 'static) -> Trial {
        Trial::ignorable_test(format!("{name}::{}", self.name), move || {
            match Compiler::ICX.skip_reason().filter(|_| self.name == ICX.name) {
                Some(reason) => Ok(Completion::ignored_with(reason)),
                None => Ok(test().map(|()| Completion::Completed)?),
            }
        })
    }
}

fn source(name: &str) -> PathBuf {
    repository("tests/programs/intel").join(name)
}

fn scratch(name: &str) -> Result<PathBuf> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("intel");
    fs::create_dir_all(&folder).map_err(about(&folder))?;
    Ok(folder.join(name))
}

/// The program finds its libraries itself, with no `ferry run`.
fn on(device: &str, program: &Path) -> Result<Command> {
    let mut command = Ferry::built()?.plain(program);
    command.env("FERRY_DEVICE", device);
    Ok(command)
}

fn prints(command: &mut Command, text: &str) -> Result<Outcome> {
    let outcome = run(command)?.succeeded()?;
    outcome.expect(outcome.stdout.contains(text), format_args!("the output {text:?}"))?;
    Ok(outcome)
}

fn fails(command: &mut Command, text: &str) -> Result {
    let outcome = run(command)?;
    // A backtrace is indented.
    let lines = outcome.stderr.lines().filter(|line| !line.starts_with("  "));
    let is_one_message = lines.count() == 1 && outcome.stderr.contains(text);
    outcome.expect(
        outcome.status.code() == Some(1) && is_one_message,
        format_args!("status 1 and one line with {text:?}"),
    )
}

/// A case of `cases/mistakes.c`, with the two halves of the comment above it.
struct Mistake {
    name: String,
    place: String,
    message: String,
}

impl Mistake {
    fn all() -> Result<Vec<Self>> {
        let text = fs::read_to_string(source("cases/mistakes.c")).map_err(about("mistakes.c"))?;
        let lines: Vec<&str> = text.lines().collect();
        let mistake = |pair: &[&str]| {
            let name = pair[1].strip_prefix("MISTAKE(")?.split_once(')')?.0;
            let (place, message) = pair[0].strip_suffix(" */")?.split_once("says: ")?;
            Some(Self { name: name.into(), place: place.into(), message: message.into() })
        };
        let found: Vec<_> = lines.windows(2).filter_map(mistake).collect();
        (found.len() == text.matches("\nMISTAKE(").count())
            .then_some(found)
            .ok_or("a MISTAKE lacks its message".into())
    }

    fn shows_on(&self, device: &str) -> bool {
        match self.place.trim().split_once(" on ") {
            None => true,
            Some((_, "a CPU")) => DEVICES.contains(&device),
            Some((_, only)) => only == device,
        }
    }

    /// With transfers traced, any copy would be a second line.
    fn check(&self, command: &mut Command) -> Result {
        let trace = if self.place.contains("in the region") { "0" } else { "0x20" };
        fails(command.arg(&self.name).env("LIBOMPTARGET_INFO", trace), &self.message)
    }
}

/// The program in `cases`: every item type and rule, then every mistake.
fn case_trials(toolchain: Toolchain) -> Result<Vec<Trial>> {
    let built = Arc::new(OnceLock::new());
    let program = move || {
        let sources = CASE_FILES.map(|file| source(&format!("cases/{file}.c")));
        let openmp = if toolchain.name == ICX.name { "-qopenmp" } else { "-fopenmp" };
        built.get_or_init(|| toolchain.build("cases", &sources, &[openmp])).clone()
    };
    let mut trials = Vec::new();
    let variants = [
        ("emu", "FERRY_EMU_DEVICES", "2"),
        ("emu", "FERRY_EMU_STAGED", "1"),
        ("host", "FERRY_EMU_DEVICES", "1"),
    ];
    for (device, setting, value) in variants {
        let program = program.clone();
        let test =
            move || prints(on(device, &program()?)?.env(setting, value), "cases ok").map(drop);
        trials.push(toolchain.trial(&format!("cases::{device}::{setting}={value}"), test));
    }
    for name in [
        "a_dead_device_fails_the_wait",
        "a_dead_device_ends_a_large_copy",
        "lists_that_disagree_leave_the_host_as_it_was",
        "the_program_may_end_during_a_region",
    ] {
        let program = program.clone();
        let test = move || prints(on("emu", &program()?)?.arg(name), "1 cases ok").map(drop);
        trials.push(toolchain.trial(name, test));
    }
    for mistake in Mistake::all()?.into_iter().filter(|mistake| mistake.shows_on("emu")) {
        let (program, title) = (program.clone(), format!("mistake::{}", mistake.name));
        let test = move || {
            let mut devices = DEVICES.iter().filter(|device| mistake.shows_on(device));
            devices.try_for_each(|device| mistake.check(&mut on(device, &program()?)?))
        };
        trials.push(toolchain.trial(&title, test));
    }
    Ok(trials)
}

fn headers(toolchain: Toolchain, file: &str) -> Result {
    let program = toolchain.build(file, &[source(file)], &["-Wextra"])?;
    for device in DEVICES {
        prints(&mut on(device, &program)?, "right on the device")?;
    }
    prints(on("emu", &program)?.env("OFFLOAD_DEVICES", "none"), "right on the host").map(drop)
}

/// Builds a host and a device program by hand, against the two libraries.
fn build_raw(file: &str, host: &Path, target: &Path) -> Result {
    let lib = Ferry::built()?.lib();
    // As GCC links its device program.
    let for_target = ["-DTARGET", "-no-pie", "-Wl,--no-as-needed", "-l:libcoi_device.so.0"];
    for (output, side, flags) in [(host, "host", &[][..]), (target, "target", &for_target)] {
        let mut cc = Command::new("gcc");
        cc.args(flags).arg(source(file)).arg("-o").arg(output).arg("-L").arg(&lib);
        cc.arg(format!("-l:liboffloadmic_{side}.so.5"))
            .arg(format!("-Wl,-rpath,{}", lib.display()));
        run(&mut cc)?.succeeded()?;
    }
    Ok(())
}

fn old_program() -> Result {
    let (host, folder) = (scratch("old-host")?, scratch("old")?);
    fs::create_dir_all(&folder).map_err(about(&folder))?;
    build_raw("old_program.c", &host, &folder.join("offload_main"))?;
    for (name, value, seen) in [
        ("OFFLOAD_DEVICES", "2,0", "device 0 of 2, physical 2, wrapped 0"),
        // `timeout` stays between the host and the device.
        ("OFFLOAD_EMUL_RUN", "timeout 60  env WRAPPED=1", "device 0 of 3, physical 0, wrapped 1"),
    ] {
        let settings = [("OFFLOAD_EMUL_NUM", "3"), (name, value)];
        prints(on("emu", &host)?.env("LD_LIBRARY_PATH", &folder).envs(settings), seen)?;
    }
    Ok(())
}

fn device_program() -> Result {
    let (ferry, host, target) = (Ferry::built()?, scratch("core-host")?, scratch("core-target")?);
    build_raw("core.c", &host, &target)?;
    prints(ferry.plain(&host).arg(&target), "ok")?;
    let on_host = run(on("host", &host)?.arg(&target))?;
    on_host
        .expect(on_host.stderr.contains("only `emu` runs"), "a word on where a device program runs")
}

/// Also compiles, archives and links in separate steps, and checks the coprocessor's environment.
fn library_images() -> Result {
    let (object, loader) = (scratch("plugin.o")?, scratch("loader")?);
    let plugin = source("plugin.c");
    run(GCC.command(&plugin)?.args(["-c", "-fPIC"]).arg(&plugin).arg("-o").arg(&object))?
        .succeeded()?;
    for (archive, member) in
        [("plugin.a", &object), ("plugin.target.a", &scratch("plugin.target.o")?)]
    {
        run(Command::new("ar").arg("rcs").arg(scratch(archive)?).arg(member))?.succeeded()?;
    }
    let library = GCC.build("libplugin", &[scratch("plugin.a")?], &["-shared", "-u", "next"])?;
    run(Command::new("gcc").arg(source("loader.c")).arg("-o").arg(&loader))?.succeeded()?;
    for device in DEVICES {
        prints(on(device, &loader)?.arg(&library).env("SETTING", "h"), "2h 2h 2h")?;
    }
    for (name, value, seen) in [
        ("UNRELATED", "x", "2-"),
        ("MIC_SETTING", "a", "2a"),
        ("MIC_1_SETTING", "b", "2-"),
        ("MIC_0_ENV", "X=1|SETTING=c", "2c"),
    ] {
        let settings = [("SETTING", "h"), ("MIC_ENV_PREFIX", "MIC"), (name, value)];
        prints(on("emu", &loader)?.arg(&library).envs(settings), seen)?;
    }
    Ok(())
}

fn steady_state() -> Result {
    let program = GCC.build("steady", &[source("steady.c")], &[])?;
    let expected = "sum 16000, counting works, 0 allocations";
    DEVICES.iter().try_for_each(|device| prints(&mut on(device, &program)?, expected).map(drop))
}

fn examples_and_settings() -> Result {
    let example = |file: &str| GCC.build(file, &[repository("examples/intel").join(file)], &[]);
    prints(&mut on("emu", &example("heat.c")?)?, "66.67 degrees")?;
    prints(&mut on("emu", &example("saxpy.cpp")?)?, "100000 elements, from 7 to 7")?;
    let emitted = example("emitted.c")?;
    let with = |settings: &[(&str, &str)]| {
        on("emu", &emitted).map(|mut command| {
            command.envs(settings.iter().copied());
            command
        })
    };
    prints(&mut with(&[("OFFLOAD_INIT", "on_start"), ("MIC_STACKSIZE", "64M")])?, "sum 10")?;
    prints(&mut with(&[("OFFLOAD_EMUL_NUM", "3"), ("OFFLOAD_DEVICES", "2[0-3]")])?, "sum 10")?;
    prints(&mut with(&[("OFFLOAD_REPORT", "2")])?, "[CPU->MIC Data] 36 (bytes)")?;
    prints(&mut with(&[("OFFLOAD_REPORT", "3")])?, "item 1 (`values`): in, 32 bytes")?;
    prints(&mut with(&[("H_TIME", "1")])?, "[CPU Time]")?;
    prints(&mut with(&[("H_TRACE", "3")])?, "item 1 (`values`): in")?;
    fails(&mut with(&[("OFFLOAD_EMUL_RUN", "no-such-tool -x")])?, "cannot run no-such-tool")?;
    fails(&mut with(&[("OFFLOAD_DEVICES", "none")])?, "offload error: ")?;
    fails(&mut with(&[("OFFLOAD_DEVICES", "none")])?, "no device is available")?;
    fails(&mut with(&[("OFFLOAD_DEVICES", "4")])?, "OFFLOAD_DEVICES names device 4")?;
    fails(&mut with(&[("OFFLOAD_REPORT", "loud")])?, "OFFLOAD_REPORT is \"loud\"")
}

fn main() -> Result<ExitCode> {
    let mut trials = vec![
        GCC.trial("device_program", device_program),
        GCC.trial("old_program", old_program),
        GCC.trial("steady_state", steady_state),
        GCC.trial("library_images", library_images),
        GCC.trial("examples_and_settings", examples_and_settings),
    ];
    trials.extend(gpus::trials());
    for toolchain in [GCC, CLANG, ICX] {
        for file in ["macros.c", "typed.cpp"] {
            trials.push(toolchain.trial(file, move || headers(toolchain, file)));
        }
        trials.extend(case_trials(toolchain)?);
    }
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}

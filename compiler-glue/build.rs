//! Lays out `lib/` beside `libferry.so`: the libraries that programs ask for by name.
//!
//! A process must have one engine, yet the interfaces differ in SONAME and symbol version, and
//! share some symbol names. So the core exports `ferry_<library>_<SYMBOL>`, and each thin library
//! holds nothing but a jump from `SYMBOL` to that name.

use std::collections::BTreeSet;
use std::io::{Error, Result};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

// Compiled on its own, below. Named here so that rustfmt finds it.
#[cfg(false)]
#[path = "build/redirect.rs"]
mod redirect;

const CORE: &str = "libferry.so";
const FAMILIES: &[&str] = &["libferry_mpi.so", "libferry_hdf5.so", "libferry_fortran.so"];

struct Library {
    /// The `<library>` part of its entry points' names.
    name: &'static str,
    /// One file is linked for each.
    sonames: &'static [&'static str],
    /// What `-l` looks for, if that is not a SONAME already. It links to the first SONAME.
    linker_name: Option<&'static str>,
    symbol_version: Option<&'static str>,
    /// What the core looks up in the program. A weak reference makes the program's linker export it.
    callbacks: &'static [&'static str],
    /// Each entry point exists once for each pair: what the library appends to its symbol, and what
    /// the core appends to its own.
    endings: &'static [(&'static str, &'static str)],
    /// Its loader takes it from a fixed folder, so people link to it from there.
    is_plugin: bool,
}

const PLAIN: Library = Library {
    name: "",
    sonames: &[],
    linker_name: None,
    symbol_version: None,
    callbacks: &[],
    endings: &[("", "")],
    is_plugin: false,
};
const PLUGIN: Library =
    Library { name: "rtl", symbol_version: Some("VERS1.0"), is_plugin: true, ..PLAIN };

const LIBRARIES: &[Library] = &[
    Library {
        name: "openmp",
        sonames: &["libomptarget.so", "libomptarget.so.19.1", "libomptarget.so.22.1"],
        callbacks: &["EmissaryMPI", "EmissaryHDF5", "EmissaryReserve"],
        symbol_version: Some("VERS1.0"),
        ..PLAIN
    },
    Library {
        name: "michost",
        sonames: &["liboffloadmic_host.so.5"],
        linker_name: Some("liboffloadmic_host.so"),
        callbacks: &["for__continue_traceback"],
        ..PLAIN
    },
    Library {
        name: "mictarget",
        sonames: &["liboffloadmic_target.so.5"],
        linker_name: Some("liboffloadmic_target.so"),
        ..PLAIN
    },
    Library {
        name: "ol",
        sonames: &["libLLVMOffload.so.22.1"],
        linker_name: Some("libLLVMOffload.so"),
        symbol_version: Some("VERS1.0"),
        endings: &[("", ""), ("WithCodeLoc", "WithCodeLoc")],
        ..PLAIN
    },
    Library { sonames: &["libomptarget.rtl.x86_64.so"], endings: &[("", "_x86_64")], ..PLUGIN },
    Library { sonames: &["libomptarget.rtl.cuda.so"], endings: &[("", "_cuda")], ..PLUGIN },
    Library { sonames: &["libomptarget.rtl.amdgpu.so"], endings: &[("", "_amdgpu")], ..PLUGIN },
    // Ferry's own C interfaces.
    Library { name: "api", sonames: &["libferry-api.so"], ..PLAIN },
    // What `ferry check` preloads.
    Library { name: "check", sonames: &["libferry-check.so"], ..PLAIN },
    // GCC's device program links this one too, and calls nothing in it.
    Library {
        name: "coi",
        sonames: &["libcoi_device.so.0"],
        linker_name: Some("libcoi_device.so"),
        ..PLAIN
    },
];

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-changed=build");
    // Threads and exit handlers of the engine outlive any `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete,-soname,{CORE}");
    // Without this function, Rust's thread-local destructors use a pthread key. With it, a thread's
    // first use of each takes the loader's lock, which `dlclose` holds while it waits for ours.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--wrap=__cxa_thread_atexit_impl");

    let scratch = PathBuf::from(variable("OUT_DIR")?);
    let profile =
        scratch.ancestors().nth(3).ok_or(Error::other("OUT_DIR has no profile folder"))?;
    let layout = Layout { lib: profile.join("lib"), scratch: scratch.clone() };
    fs::create_dir_all(&layout.lib)?;

    let source = read_sources(Path::new("src"))?;
    layout.link_empty_core()?;
    for library in LIBRARIES {
        layout.link(library, &library.symbols(&source))?;
    }
    layout.build_redirect()?;
    for name in [CORE, "ferry-coprocessor"].iter().chain(FAMILIES) {
        symlink(&Path::new("..").join(name), &layout.lib.join(name))?;
    }
    let headers = Path::new(&variable("CARGO_MANIFEST_DIR")?).with_file_name("include");
    symlink(&headers, &profile.join("include"))
}

impl Library {
    fn prefix(&self) -> String {
        format!("ferry_{}_", self.name)
    }

    /// Any string literal of the right form counts, so a macro may pass it to `export_name`.
    fn symbols<'a>(&self, source: &'a str) -> BTreeSet<&'a str> {
        let opening = format!("\"{}", self.prefix());
        let is_symbol = |name: &&str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        let code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
        code.flat_map(|line| line.split(&opening).skip(1))
            .filter_map(|rest| Some(rest.split_once('"')?.0))
            .filter(is_symbol)
            .collect()
    }

    fn trampolines(&self, symbols: &BTreeSet<&str>) -> String {
        let prefix = self.prefix();
        let jump = |(name, (own, in_core))| {
            let (symbol, target) = (format!("{name}{own}"), format!("{prefix}{name}{in_core}"));
            format!(
                ".p2align 3\n.globl {symbol}\n.type {symbol}, @function\n{symbol}:\n\
                 jmp *{target}@GOTPCREL(%rip)\n.size {symbol}, . - {symbol}\n"
            )
        };
        let variants = |name| self.endings.iter().map(move |ending| (name, *ending));
        let jumps: String = symbols.iter().flat_map(variants).map(jump).collect();
        let refer = |symbol| format!(".weak {symbol}\n.quad {symbol}\n");
        let references: String = self.callbacks.iter().map(refer).collect();
        format!(".text\n{jumps}.data\n{references}.section .note.GNU-stack, \"\", @progbits\n")
    }
}

struct Layout {
    scratch: PathBuf,
    lib: PathBuf,
}

impl Layout {
    /// The real core is built after this script, and the linker needs only its name.
    fn link_empty_core(&self) -> Result<()> {
        run(self.linker(CORE).args(["-x", "assembler", "/dev/null", "-Wl,-z,noexecstack"]))
    }

    fn link(&self, library: &Library, symbols: &BTreeSet<&str>) -> Result<()> {
        let assembly = format!("{}.s", library.name);
        fs::write(self.scratch.join(&assembly), library.trampolines(symbols))?;
        for soname in library.sonames {
            let mut linker = self.linker(soname);
            linker.args([&assembly, "-Wl,--no-as-needed", CORE]);
            linker.arg("-Wl,-z,nodelete,-z,noseparate-code,--enable-new-dtags,-rpath,$ORIGIN");
            if library.is_plugin {
                // $ORIGIN is the folder of the link, not of the file.
                linker.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(&self.lib);
            }
            if let Some(version) = library.symbol_version {
                fs::write(self.scratch.join("versions"), format!("{version} {{ global: *; }};"))?;
                linker.arg("-Wl,--version-script=versions");
            }
            run(&mut linker)?;
            self.install(soname)?;
        }
        match library.linker_name {
            Some(name) => symlink(Path::new(library.sonames[0]), &self.lib.join(name)),
            None => Ok(()),
        }
    }

    fn linker(&self, soname: &str) -> Command {
        let mut linker = cc::Build::new().debug(false).get_compiler().to_command();
        linker.current_dir(&self.scratch).args(["-shared", "-nostdlib", "-o", soname]);
        linker.arg(format!("-Wl,-soname,{soname}"));
        linker
    }

    /// Not a crate of its own, since Cargo cannot give one package `panic=abort`.
    fn build_redirect(&self) -> Result<()> {
        let name = "libferry-redirect.so";
        let sonames: Vec<_> = LIBRARIES.iter().flat_map(|l| l.sonames).copied().collect();
        run(Command::new(variable("RUSTC")?)
            .env("FERRY_SONAMES", sonames.join(" "))
            .args(["build/redirect.rs", "--edition=2024", "--crate-type=cdylib", "-Dwarnings"])
            .args(["-O", "-Cpanic=abort", "-Cstrip=symbols", "-Clink-args=-nostdlib -Wl,-z,defs"])
            .args(["--target", &variable("TARGET")?, "-o"])
            .arg(self.scratch.join(name)))?;
        self.install(name)
    }

    /// Renames, because a running program may have the old file mapped.
    fn install(&self, name: &str) -> Result<()> {
        fs::rename(self.scratch.join(name), self.lib.join(name))
    }
}

fn read_sources(path: &Path) -> Result<String> {
    if path.is_dir() {
        fs::read_dir(path)?.map(|entry| read_sources(&entry?.path())).collect()
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        fs::read_to_string(path)
    } else {
        Ok(String::new())
    }
}

fn symlink(target: &Path, link: &Path) -> Result<()> {
    match fs::read_link(link) {
        Ok(old) if old == target => return Ok(()),
        Ok(_) => fs::remove_file(link)?,
        Err(_) => {}
    }
    std::os::unix::fs::symlink(target, link)
}

fn variable(name: &str) -> Result<String> {
    env::var(name).map_err(|error| Error::other(format!("{name}: {error}")))
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status()?;
    if status.success() { Ok(()) } else { Err(Error::other(format!("{command:?}: {status}"))) }
}

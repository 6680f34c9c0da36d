//! Ferry outside its checkout: from the archive, the Debian package and a git URL.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use ferry_tests::{Ferry, Outcome, Result, about, repository, run_within, toolchains};
use libtest_mimic::Trial;
use tempfile::TempDir;

use crate::{ends_with, on_request, program, source, trials_of};

const NOBODY: u32 = 65534;

pub fn trials() -> Vec<Trial> {
    let mut trials = trials_of![the_archive_and_the_debian_package_work_without_the_build];
    let from_git = trials_of![a_clone_installs_and_can_be_removed, a_crate_depends_on_a_git_url];
    trials.extend(on_request("builds Ferry anew", from_git));
    trials
}

/// A folder outside the checkout, in which shell commands run.
struct Outside(TempDir);

impl Outside {
    fn new() -> Result<Self> {
        let mut builder = tempfile::Builder::new();
        let folder = builder.permissions(fs::Permissions::from_mode(0o755)).tempdir();
        folder.map(Self).map_err(about("a temporary folder"))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The script's arguments are `paths`.
    fn command(&self, script: &str, paths: &[&Path]) -> Result<Command> {
        let mut shell = Ferry::built()?.plain("bash");
        shell.args(["-euc", script, "bash"]).args(paths).current_dir(&self.0);
        shell.env_remove("CARGO_TARGET_DIR").env("CC", toolchains().join("bin/clang-22"));
        Ok(shell)
    }

    fn shell(&self, script: &str, paths: &[&Path]) -> Result<Outcome> {
        run_within(&mut self.command(script, paths)?, Duration::from_secs(1800))?.succeeded()
    }

    /// Runs a build of `examples/poisson.c`, whose device on a stock runtime is its own process.
    fn solves(&self, script: &str) -> Result {
        let outcome = self.shell(script, &[])?;
        let processes: Vec<_> =
            outcome.stdout.lines().flat_map(|l| l.split_once("process")).collect();
        let is_on_emu = matches!(processes[..], [(_, host), (_, device)] if host != device);
        outcome.expect(is_on_emu && outcome.stdout.contains("largest error"), "a solution on emu")
    }

    fn add_crate(&self, main: &str, dependencies: &str) -> Result {
        let manifest = "[package]\nname = 'user'\nedition = '2024'\n[dependencies]\n";
        let files = [&*source("crates").join(main), Path::new(manifest), Path::new(dependencies)];
        let script = r#"mkdir -p user/src; cp "$1" user/src/main.rs; echo "$2$3" >user/Cargo.toml"#;
        self.shell(script, &files).map(drop)
    }
}

fn the_archive_and_the_debian_package_work_without_the_build() -> Result {
    let (outside, build) = (Outside::new()?, &Ferry::built()?.folder);
    let script = r#"
        "$1" packages "$2"
        tar xf packages/ferry-*.tar.gz && mv ferry-* moved
        mkdir -p root/var/lib/dpkg
        PATH=$PATH:/usr/sbin:/sbin dpkg --root root --log log --force-depends,not-root -i packages/*.deb
        rm -r packages"#;
    outside.shell(script, &[&repository("scripts/package"), build])?;
    for prefix in ["moved", "root/usr"] {
        stands_alone(&outside, prefix, build)?;
    }

    let poisson = repository("examples/poisson.c");
    outside.shell(r#"cp -r "$1" project; cp "$2" project"#, &[&source("cmake"), &poisson])?;
    outside.solves("moved/bin/ferry cc --compiler $CC project/poisson.c -lm && ./a.out 16")?;
    outside.solves(
        "cmake -S project -B made -DCMAKE_PREFIX_PATH=$PWD/root/usr && cmake --build made
         made/poisson 16",
    )?;
    outside.solves(
        "$CC -fopenmp -fopenmp-targets=x86_64-pc-linux-gnu project/poisson.c -lm \
         $(PKG_CONFIG_PATH=$PWD/root/usr/lib/pkgconfig pkg-config --cflags --libs ferry)
         ./a.out 16",
    )?;

    outside.add_crate("linked.rs", "")?;
    let script = r#"cp "$1" user; cd user; PKG_CONFIG_PATH=$PWD/../moved/lib/pkgconfig cargo run"#;
    let outcome = outside.shell(script, &[&source("crates/build.rs")])?;
    outcome.expect(outcome.stdout == "7\n", "the byte that it wrote")?;

    an_ordinary_user_gets_a_backtrace(&outside)
}

/// Nothing leads back to the build, and no library lies where the loader would look by itself.
fn stands_alone(outside: &Outside, prefix: &str, build: &Path) -> Result {
    let prefix = outside.path(prefix);
    let libraries = outside.shell(r#""$1/bin/ferry" libdir"#, &[&prefix])?.stdout;
    let script = r#"
        find "$1" -type l -exec realpath -e {} + | grep -v "^$1/" || true
        grep -rlF "$2/lib" "$1" || true
        find "$1" -name '*.so*' ! -path "$3/*"
        diff <(ls "$2/lib") <(ls "$3")
        diff -r "$2/include/" "$3/../include"
        test -s "$1/share/doc/ferry/LICENSE-MIT" -a -s "$1/share/doc/ferry/LICENSE-APACHE"
        grep -q '^==== rustix' "$1/share/doc/ferry/THIRD-PARTY""#;
    let outcome = outside.shell(script, &[&prefix, build, libraries.trim_end().as_ref()])?;
    outcome.expect(outcome.stdout.is_empty(), "no file that is out of place")
}

fn an_ordinary_user_gets_a_backtrace(outside: &Outside) -> Result {
    fs::copy(program("faults.c")?, outside.path("faults")).map_err(about("faults"))?;
    let mut command = outside.command("root/usr/bin/ferry run -- ./faults crash", &[])?;
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY).env("HOME", "/nonexistent");
    }
    let outcome = ferry_tests::run(command.env_remove("LD_LIBRARY_PATH"))?;
    ends_with(&outcome, 1, &["null pointer", "store at", "main at"])
}

/// It installs the last commit, not the working tree.
fn a_clone_installs_and_can_be_removed() -> Result {
    let outside = Outside::new()?;
    let script = r#"git clone "file://$1" clone; clone/scripts/install prefix; rm -rf clone"#;
    outside.shell(script, &[&repository(".")])?;
    outside.solves(
        "prefix/bin/ferry cc --compiler $CC prefix/share/doc/ferry/examples/poisson.c -lm
         ./a.out 16",
    )
}

fn a_crate_depends_on_a_git_url() -> Result {
    let outside = Outside::new()?;
    let checkout = repository(".").canonicalize().map_err(about("the checkout"))?;
    let dependency = format!("ferry-host-rt = {{ git = 'file://{}' }}", checkout.display());
    outside.add_crate("embedded.rs", &dependency)?;
    let script = "cd user; cargo build; mv target/debug/user ../app; cd ..; rm -r user; ./app";
    let outcome = outside.shell(script, &[])?;
    outcome.expect(outcome.stdout == "[7, 7, 7]\n", "what the device has filled in")
}

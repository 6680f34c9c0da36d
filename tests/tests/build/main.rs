//! Building programs with the real compilers: the system's, NVRTC and hiprtc. None needs a GPU.

use std::fs;
use std::process::{Command, ExitCode};

use ferry_host_rt::Target;
use ferry_host_rt::build::{self, BuildError, Built, Fault, Object, Source};
use ferry_tests::{run, toolchains};
use libtest_mimic::{Arguments, Completion, Failed, Trial};

type Outcome = Result<(), Failed>;
type Case = fn(Target) -> Outcome;

const KERNELS: &str = "#include <stdint.h>
    #include <math.h>
    #include <ferry/kernel.h>
    #include <shapes/wide.h>
    FERRY_GLOBAL int32_t counter = START;
    FERRY_GLOBAL float zeros[100];
    FERRY_KERNEL(mixed, (float *, x), (char, c), (Wide, wide), (int16_t, h)) {
      FERRY_SHARED float tile[8];
      tile[ferry_local_id(0)] = sinf(x[1]);
      ferry_barrier();
      x[0] = c + wide.d[1] + h + counter++ + zeros[h]++ + tile[c];
    }
    FERRY_KERNEL(none) {}
    FERRY_KERNEL(large, (int, a), (Large, b), (int *, out)) { *out = b.bytes[a]; }";
const WIDE: &str = "typedef struct { char c; double d[3]; } Wide;
    typedef struct { char bytes[5000]; } Large;";
const CALLER: &str = "#include <ferry/kernel.h>
    FERRY_FUNCTION int twice(int);
    FERRY_KERNEL(caller, (int *, x)) { *x = twice(*x); }";
const CALLEE: &str = "#include <ferry/kernel.h>
    FERRY_FUNCTION int twice(int x) { return 2 * x; }";

fn main() -> ExitCode {
    // SAFETY: no other thread exists yet.
    unsafe { std::env::set_var("CUDA_HOME", toolchains().join("nvrtc")) };
    let cases: [(_, Case); _] = [
        ("describes_and_exports", describes_and_exports),
        ("logs_errors_and_warnings", logs_errors_and_warnings),
        ("refuses_bad_input", refuses_bad_input),
        ("links", links),
        ("has_builtins", has_builtins),
        ("takes_a_compilers_binaries", takes_a_compilers_binaries),
    ];
    let mut trials = Vec::new();
    for name in ["x86_64", "sm_90", "gfx90a"] {
        let target: Target = name.parse().unwrap();
        trials.extend(cases.map(|(case, test)| {
            Trial::ignorable_test(format!("{case}::{name}"), move || {
                if case == "links" && name == "gfx90a" {
                    return Ok(Completion::ignored_with("hiprtc's linker needs an AMD GPU"));
                }
                test(target).map(|()| Completion::Completed)
            })
        }));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

#[track_caller]
fn refused<T>(result: Result<T, BuildError>, fault: Fault, words: &str) {
    let Err(error) = result else { panic!("expected a refusal with {words:?}") };
    assert!(error.fault == fault && error.to_string().contains(words), "{error:?}");
}

/// Each kernel, like `name(0+8 8+4)`.
fn signatures(built: &Built) -> Vec<String> {
    let describe = |kernel: build::KernelInfo| {
        let places = kernel.parameters.iter().map(|one| format!("{}+{}", one.offset, one.size));
        format!("{}({})", kernel.name.to_string_lossy(), places.collect::<Vec<_>>().join(" "))
    };
    build::kernels(&built.image).unwrap().into_iter().map(describe).collect()
}

fn describes_and_exports(target: Target) -> Outcome {
    let headers = &[("shapes/wide.h", WIDE)];
    let source = Source { headers, options: "'-DSTART=2 + 3'", ..Source::new(KERNELS) };
    let built = build::from_source(target, &source)?;
    assert_eq!(built.image.target(), target);
    let expected = ["large(0+4 4+5000 5008+8)", "mixed(0+8 8+1 16+32 48+2)", "none()"];
    assert_eq!(signatures(&built), expected);
    let globals = build::globals(&built.image).into_iter();
    let globals: Vec<_> = globals.map(|one| format!("{:?} {}", one.name, one.size)).collect();
    assert_eq!(globals, ["\"counter\" 4", "\"zeros\" 400"]);

    let file = build::export(&built.image);
    for bytes in [&file, built.image.bytes()] {
        assert_eq!(build::from_binary(target, bytes)?.image.bytes(), built.image.bytes());
        refused(build::from_binary("sm_75".parse()?, bytes), Fault::Binary, &target.to_string());
        refused(Object::from_binary(target, bytes), Fault::Binary, "finished program");
        for len in [4, 9, 30, bytes.len() / 2, bytes.len() - 1] {
            assert_eq!(build::from_binary(target, &bytes[..len]).unwrap_err().fault, Fault::Binary);
        }
    }
    for at in (8..file.len()).step_by(61) {
        let mut damaged = file.clone();
        damaged[at] ^= 2;
        let words = if at == 8 { "format version 3" } else { "damaged" };
        refused(build::from_binary(target, &damaged), Fault::Binary, words);
    }
    // A bare image has no checksum. Whatever is wrong with it, reading it must end.
    for at in (0..built.image.bytes().len()).step_by(7) {
        let mut damaged = built.image.bytes().to_vec();
        damaged[at] ^= 0xff;
        if build::supports_binary(target, &damaged) {
            build::globals(&ferry_host_rt::Image::parse(&damaged)?);
        }
    }
    Ok(())
}

fn logs_errors_and_warnings(target: Target) -> Outcome {
    let text = "#include <ferry/kernel.h>\nFERRY_KERNEL(k) {\n  undeclared = 1;\n}";
    let error = build::from_source(target, &Source { name: "mine.c", ..Source::new(text) });
    let error = error.unwrap_err();
    assert!(error.fault == Fault::Compile && error.log.contains("undeclared"), "{error}");
    assert!(["mine.c:3", "mine.c(3)"].iter().any(|at| error.log.contains(at)), "{error}");
    let warned = build::from_source(target, &Source::new("#warning mind the gap\nint;"))?;
    assert!(warned.log.contains("mind the gap"), "{}", warned.log);
    Ok(())
}

fn refuses_bad_input(target: Target) -> Outcome {
    let with = |source: Source<'_>| build::from_source(target, &source);
    let plain = Source::new("");
    for name in ["", "/etc/x.h", "../x.h", "a\0"] {
        refused(with(Source { headers: &[(name, "")], ..plain }), Fault::Input, "no name");
    }
    refused(with(Source { headers: &[("a", ""), ("a", "")], ..plain }), Fault::Input, "twice");
    refused(with(Source::new("a\0b")), Fault::Input, "NUL");
    refused(with(Source { options: "'-DX", ..plain }), Fault::Input, "open quote");
    refused(build::link(&[], ""), Fault::Input, "nothing to link");
    refused(build::builtins(target, &["ferry_div"]), Fault::Input, "ferry_add_i32");
    for bytes in [&b""[..], b"FERRYPRG", b"__CLANG_OFFLOAD_BUNDLE__\xff\xff", b"\x50\xed\x55\xba"] {
        assert!(!build::supports_binary(target, bytes));
    }
    Ok(())
}

fn links(target: Target) -> Outcome {
    let [caller, callee] = [CALLER, CALLEE].map(|text| build::compile(target, &Source::new(text)));
    let (caller, callee) = (caller?, callee?);
    refused(build::link(&[&caller], ""), Fault::Link, "twice");
    refused(build::link(&[&caller, &callee, &callee], ""), Fault::Link, "twice");
    let library = Object::from_binary(target, &build::library(&[&callee])?.export())?;
    assert_eq!(signatures(&build::link(&[&caller, &library], "")?), ["caller(0+8)"]);
    let both = build::library(&[&caller, &callee])?.export();
    assert_eq!(signatures(&build::from_binary(target, &both)?), ["caller(0+8)"]);
    Ok(())
}

fn has_builtins(target: Target) -> Outcome {
    let kernels = build::kernels(&build::builtins(target, build::BUILTIN_KERNELS)?.image)?;
    let names: Vec<_> = kernels.iter().map(|kernel| kernel.name.to_string_lossy()).collect();
    assert_eq!(names, build::BUILTIN_KERNELS);
    Ok(())
}

/// An object from gcc, PTX and a fat binary from NVIDIA's tools, and a bundle from clang.
fn takes_a_compilers_binaries(target: Target) -> Outcome {
    let folder = tempfile::tempdir()?;
    let make = |program: &str, args: &str| -> Result<Vec<u8>, Failed> {
        let mut command = Command::new(program);
        run(command.current_dir(folder.path()).args(args.split(' ')))?.succeeded()?;
        Ok(fs::read(folder.path().join("out"))?)
    };
    let text = "#ifdef __clang__\nextern \"C\" __attribute__((global)) void k(int, long) {}\n#else
        const unsigned ferry_parameters_k[] = {2, 0, 4, 8, 8};\n#endif";
    fs::write(folder.path().join("k.c"), text)?;
    let clang =
        |args| make("clang-19", &format!("-nogpulib -nogpuinc --offload-device-only {args}"));
    let binaries = match target {
        Target::Cuda(_) => {
            let ptx = clang("-w -xcuda --offload-arch=sm_70 -S k.c -o out")?;
            fs::write(folder.path().join("k.ptx"), &ptx)?;
            refused(build::from_binary(target, &ptx[..ptx.len() - 4]), Fault::Link, "error");
            let tool = toolchains().join("cuda/bin/fatbinary");
            let args = "--create=out --image3=kind=ptx,sm=70,file=k.ptx";
            vec![ptx, make(&tool.to_string_lossy(), args)?]
        }
        Target::Amdgpu(_) => {
            let bundle = clang("-xhip --offload-arch=gfx1100,gfx90a k.c -o out")?;
            refused(build::from_binary("gfx942".parse()?, &bundle), Fault::Binary, "gfx1100");
            vec![bundle]
        }
        _ => vec![make("gcc", "-c -fPIC k.c -o out")?],
    };
    for bytes in binaries {
        assert_eq!(signatures(&build::from_binary(target, &bytes)?), ["k(0+4 8+8)"]);
    }
    Ok(())
}

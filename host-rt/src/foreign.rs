//! Vendors' libraries, opened at run time so that one build needs no toolkit.

use std::ffi::c_int;
use std::path::Path;

pub use libloading::os::unix::Library;

/// What nearly every function of these libraries returns. Zero is success.
pub type Code = c_int;

/// Where a vendor installs its libraries.
pub struct Toolkit {
    /// Variables that may name its folder.
    pub variables: &'static [&'static str],
    pub default: &'static str,
}

pub const CUDA_TOOLKIT: Toolkit =
    Toolkit { variables: &["CUDA_HOME", "CUDA_PATH"], default: "/usr/local/cuda" };
pub const ROCM: Toolkit = Toolkit { variables: &["ROCM_PATH", "HIP_PATH"], default: "/opt/rocm" };

/// Opens one of `names`: one that the program already uses, else the first on the loader's path,
/// else the first in the toolkit. The error is the loader's, about the last name.
pub fn open(names: &[&str], toolkit: Option<&Toolkit>) -> Result<Library, String> {
    // SAFETY: this runs the constructors of the vendor's library, which is what was asked for.
    let open = |path: &Path, flags| unsafe {
        Library::open(Some(path), libc::RTLD_LAZY | libc::RTLD_NODELETE | flags)
    };
    let loaded = names.iter().find_map(|name| open(name.as_ref(), libc::RTLD_NOLOAD).ok());
    let mut why = String::new();
    let on_path = || {
        let mut explain = |error: libloading::Error| {
            why = std::error::Error::source(&error).unwrap_or(&error).to_string();
        };
        names.iter().find_map(|name| open(name.as_ref(), 0).map_err(&mut explain).ok())
    };
    let installed = || {
        let Toolkit { variables, default } = toolkit?;
        let roots = variables.iter().filter_map(std::env::var_os).chain([default.into()]);
        let folders = roots.flat_map(|root| ["lib64", "lib"].map(|lib| Path::new(&root).join(lib)));
        let mut paths = folders.flat_map(|folder| names.iter().map(move |name| folder.join(name)));
        paths.find_map(|path| open(&path, 0).ok())
    };
    loaded.or_else(on_path).or_else(installed).ok_or(why)
}

#[derive(Clone, Copy)]
pub struct Function<F> {
    pub name: &'static str,
    pub call: F,
}

/// Declares a table of functions. Where vendors' functions are alike, each has a column of names.
macro_rules! functions {
    ($(#[$doc:meta])* $visible:vis struct $Table:ident {
        $($field:ident($($parameter:ty),*) $(-> $result:ty)? = $($name:ident)|+;)*
    }) => {
        $(#[$doc])*
        $visible struct $Table {
            $(pub $field: $crate::foreign::Function<
                unsafe extern "C" fn($($parameter),*) -> $crate::foreign::functions!(@ $($result)?)
            >,)*
        }

        impl $Table {
            /// The error is the name of a function that the library lacks.
            pub fn load(
                library: &$crate::foreign::Library,
                column: usize,
            ) -> Result<Self, &'static str> {
                Ok(Self {$($field: {
                    let name = [$(stringify!($name)),+][column];
                    // SAFETY: a test holds the signature against the vendor's header, and the
                    // library is never unloaded.
                    let call = *unsafe { library.get(name) }.map_err(|_| name)?;
                    $crate::foreign::Function { name, call }
                },)*})
            }

            #[cfg(test)]
            pub fn claims(column: usize) -> String {
                use $crate::foreign::claims::{Shape, signature};
                [$(signature([$(stringify!($name)),+][column], &[
                    <$crate::foreign::functions!(@ $($result)?)>::CODE, $(<$parameter>::CODE),*
                ])),*].concat()
            }
        }
    };
    (@) => { $crate::foreign::Code };
    (@ $result:ty) => { $result };
}

/// Declares constants, each with its name in every vendor's header.
macro_rules! constants {
    ($($Name:ident: $Type:ty = $value:literal, $($theirs:ident)|+;)*) => {
        $(pub const $Name: $Type = $value;)*

        #[cfg(test)]
        fn constant_claims(column: usize) -> String {
            use $crate::foreign::claims::equal;
            [$(equal([$(stringify!($theirs)),+][column], $value)),*].concat()
        }
    };
}

pub(crate) use {constants, functions};

/// Has a C++ compiler compare what Ferry assumes of a library with the library's header.
#[cfg(test)]
pub mod claims {
    use std::ffi::{c_char, c_void};
    use std::io::Write;
    use std::path::PathBuf;
    use std::process::{Command, Stdio};

    /// How a value is passed: its size, plus 100 times the size of what the callee stores there.
    pub trait Shape {
        const CODE: usize;
    }

    macro_rules! by_value {
        ($($type:ty),*) => { $(impl Shape for $type { const CODE: usize = size_of::<Self>(); })* };
    }
    by_value!(c_char, i32, u32, u64, usize, extern "C" fn(usize, i32, *mut c_void));

    impl<T> Shape for *const T {
        const CODE: usize = 8;
    }

    impl<T> Shape for *mut T {
        const CODE: usize = if size_of::<T>() == 1 { 8 } else { 8 + 100 * size_of::<T>() };
    }

    const PRELUDE: &str = "
        #include <cstddef>
        #include <type_traits>
        #define FOLDED(value) (__builtin_constant_p(value) ? (value) : (value))
        template <class T, size_t code> constexpr bool is() {
          if constexpr (code < 100) return sizeof(T) == code && !std::is_floating_point_v<T>;
          else return std::is_pointer_v<T> && sizeof(std::remove_pointer_t<T>) == code / 100;
        }
        template <size_t result, size_t... codes, class R, class... P>
        constexpr bool fits(R (*)(P...)) { return is<R, result>() && (is<P, codes>() && ...); }
    ";

    pub fn signature(name: &str, codes: &[usize]) -> String {
        let codes = codes.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
        format!("static_assert(fits<{codes}>((decltype(&{name}))nullptr), \"{name}\");\n")
    }

    pub fn equal(expression: &str, value: impl std::fmt::Display) -> String {
        format!("static_assert(FOLDED((size_t){expression}) == {value}, \"{expression}\");\n")
    }

    /// `FERRY_TEST_INCLUDE` names a folder with other releases of the headers.
    pub fn check(header: &str, claims: &str) {
        let variable = |name| std::env::var_os(name).filter(|set| !set.is_empty());
        let cache = variable("XDG_CACHE_HOME").map(PathBuf::from);
        let cache = cache.unwrap_or(PathBuf::from(variable("HOME").unwrap()).join(".cache"));
        let toolchains = variable("FERRY_TOOLCHAINS").map(PathBuf::from);
        let toolchains = toolchains.unwrap_or(cache.join("ferry/toolchains"));
        let mut compiler = Command::new("clang++-19");
        compiler.args(["-std=c++17", "-fsyntax-only", "-w", "-xc++", "-"]);
        compiler.args(["-D__HIP_PLATFORM_AMD__", "-D__HIP_DISABLE_CPP_FUNCTIONS__"]);
        let own = ["cuda/include", "nvrtc/include"].map(|folder| toolchains.join(folder));
        for folder in variable("FERRY_TEST_INCLUDE").map(PathBuf::from).iter().chain(&own) {
            compiler.arg("-I").arg(folder);
        }
        let mut child = compiler.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        write!(child.stdin.take().unwrap(), "{PRELUDE}\n#include <{header}>\n{claims}").unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    #[test]
    #[should_panic(expected = "frexp")]
    fn a_wrong_claim_is_caught() {
        check(
            "cstddef",
            &("int frexp(int, int *);".to_owned() + &signature("frexp", &[4, 4, 808])),
        );
    }
}

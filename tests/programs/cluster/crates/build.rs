//! Passes on the linker flags that pkg-config has for Ferry.

fn main() {
    let answer = std::process::Command::new("pkg-config").args(["--libs", "ferry"]).output().unwrap();
    assert!(answer.status.success());
    for flag in String::from_utf8(answer.stdout).unwrap().split_whitespace() {
        println!("cargo::rustc-link-arg={flag}");
    }
}

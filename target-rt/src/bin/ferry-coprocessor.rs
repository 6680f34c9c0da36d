//! The program that an emulated coprocessor runs, unless the application brings its own.

fn main() {
    ferry_target_rt::plain_main()
}

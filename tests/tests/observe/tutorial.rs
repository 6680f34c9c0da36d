//! Runs the commands in `docs/tutorial.md`, and looks for each line that it shows of their output.

use std::{env, fs};

use ferry_tests::{Ferry, Result, about, repository, run, toolchains};

use crate::Desk;

pub fn is_true(desk: &Desk) -> Result {
    for name in ["buggy.c", "slow.c", "fast.c"] {
        let source = repository("examples/tutorial").join(name);
        fs::copy(&source, desk.file(name)).map_err(about(&source))?;
    }
    let (ferry, page) = (Ferry::built()?, repository("docs/tutorial.md"));
    let path = format!("{}:{}", ferry.folder.display(), env::var("PATH").unwrap_or_default());
    let text = fs::read_to_string(&page).map_err(about(&page))?;
    let sessions: Vec<&str> = text.split("```console\n$ ").skip(1).collect();
    assert_eq!(sessions.len(), 5);
    for session in sessions {
        let mut lines = session.lines().take_while(|line| *line != "```");
        let mut shell = ferry.plain("sh");
        shell.args(["-c", lines.next().unwrap_or_default()]).current_dir(desk.file(""));
        let outcome =
            run(shell.env("PATH", &path).env("FERRY_CC", toolchains().join("bin/clang-22")))?;
        outcome.expect(outcome.status.success() != session.contains("error:"), "another status")?;
        // An estimate depends on which copies were compared, and the byte on which thread is first.
        let certain = lines.filter_map(|line| line.split("(about ").next());
        for line in certain.flat_map(|line| line.split(" byte 0 ")) {
            outcome.expect(outcome.stdout.contains(line) || outcome.stderr.contains(line), line)?;
        }
    }
    Ok(())
}

//! A sample of each format that ptdec defines or extends, as the first release wrote it.

use std::path::Path;
use std::process::Command;

use crate::common::{self, run, run_with_input};

/// A ptdec in the samples' folder.
fn ptdec(arguments: &str) -> Command {
    let mut command = common::ptdec();
    command.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/record/formats"));
    command.args(arguments.split(' '));
    command
}

#[test]
fn recordings_still_open() {
    for (name, code) in
        [("1-finished.data", 0), ("1-unfinished.data", 3), ("1-pipe.data", 0), ("1-bundle.tar", 0)]
    {
        let ran = run(ptdec("script -F event -i").arg(name));
        assert_eq!(ran.exits(code).stdout.matches("w:counter").count(), 5, "{name}");
    }
}

#[test]
fn an_emulated_trace_still_decodes() {
    let ran =
        run(&mut ptdec("decode --strict --format json --symfs ../../../demo 1-emulated.data"));
    assert_eq!(ran.exits(0).objects("summary")[0]["instructions"], 6739);
}

#[test]
fn lists_of_hits_are_still_read() {
    for list in [
        include_str!("formats/1-hits.txt"),
        include_str!("formats/1-hits.json"),
        include_str!("formats/1-hits.csv"),
    ] {
        let mut types = ptdec("types --annotate --format json --symfs ../../../demo");
        let ran = run_with_input(&mut types, list.as_bytes()).exits(0);
        assert_eq!(ran.objects("coverage")[0]["not_struct"]["stack"], 930, "{list}");
    }
}

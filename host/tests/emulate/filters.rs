//! `--filter`.

use crate::common::run;
use crate::support::{BTS, PT, Stage, assert_same, figure};

#[test]
fn a_function_is_traced_whole_and_nothing_else_is() {
    let Some(stage) = Stage::with_life() else { return };
    // Emulating the billion instructions in its callees would take minutes.
    for event in [PT, BTS] {
        stage.record(&format!("{event} --filter outer -- ./life sparse"));
        let (trace, outer) = (stage.ours(), stage.function("outer"));
        let (first, second) = trace.split_at(trace.len() / 2);
        assert_same(first, second);
        assert!(
            first.is_sorted() && first[0] == outer.start && first.last() == Some(&(outer.end - 1)),
            "{first:x?}"
        );
    }
}

#[test]
fn a_filtered_trace_is_a_part_of_the_whole() {
    let Some(stage) = Stage::with_life() else { return };
    let (repeat, mark) = (stage.function("repeat"), stage.function("mark"));
    stage.record(&format!("{PT} -- ./life ten"));
    let whole = stage.ours();
    for (filter, has_mark) in [
        ("repeat", false),
        ("filter~repeat~@~life", false),
        ("under~repeat", true),
        ("repeat,mark", true),
    ] {
        let is_wanted = |ip: &u64| repeat.contains(ip) || has_mark && mark.contains(ip);
        let part: Vec<_> = whole.iter().copied().filter(is_wanted).collect();
        stage.record(&format!("{PT} --filter {filter} -- ./life ten"));
        [Some(stage.ours()), stage.perfs()]
            .iter()
            .flatten()
            .for_each(|trace| assert_same(trace, &part));
    }
}

#[test]
fn threads_handlers_children_and_libraries_are_filtered() {
    let Some(stage) = Stage::with_life() else { return };
    let scenes = [
        ("mark", "threads", 1000),
        ("mark", "handlers", 9),
        ("mark", "children", 121),
        ("under~plugged", "libraries", 23),
        ("under~repeat", "workers", 8000),
    ];
    for (filter, scene, marks) in scenes {
        let ran = stage.record(&format!("{PT} --filter {filter} -- ./life {scene}"));
        let trace = stage.agreed();
        assert_eq!(
            (stage.calls("mark", &trace), trace.len()),
            (marks, figure(&ran, "instructions")),
            "{scene}"
        );
    }
}

#[test]
fn an_unknown_function_is_an_error() {
    let Some(stage) = Stage::with_life() else { return };
    let ran = run(&mut stage.recorder(&format!("{PT} --filter repeet -- ./life ten"))).exits(1);
    assert!(
        ran.stderr.contains("no function `repeet`") && ran.stderr.contains("repeat"),
        "{}",
        ran.stderr
    );
}

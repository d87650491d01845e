//! `stat`.

use std::process::Command;
use std::time::Duration;

use ptdec::output::Format;
use ptdec::output::live::counts::{Printer, Style};
use ptdec::record::{Count, Counts, Value};
use ptdec_core::perf::Attr;

use crate::common::assert_has;
use crate::support::Running;
use crate::workshop::Workshop;

/// A second in which cycles had a counter for a quarter of the time.
fn multiplexed(cycles: u64) -> Counts {
    let count = |name: &str, attr, value, running, unit| Count {
        name: name.into(),
        attr,
        part: None,
        value,
        raw: 0,
        enabled: 500_000_000,
        running,
        unit,
    };
    let counts = vec![
        count(
            "task-clock",
            Attr::new(1, 1),
            Value::Counted(500_000_000),
            500_000_000,
            Some((1e-6, "msec".into())),
        ),
        count("cycles", Attr::new(0, 0), Value::Counted(cycles), 125_000_000, None),
    ];
    Counts { counts, elapsed: Duration::from_secs(1), cpu_times: None, exit_code: 0 }
}

fn printed(style: Style, runs: &[Counts]) -> String {
    let mut text = Vec::new();
    Printer::new(&mut text, style).totals("'x'", runs).unwrap();
    String::from_utf8(text).unwrap()
}

#[test]
fn layouts_are_those_of_perf() {
    let runs = [multiplexed(900_000_000), multiplexed(1_100_000_000)];
    let wanted = "500.00,msec,task-clock,500000000,100.00,0.500,CPUs utilized\n\
                  900000000,,cycles,125000000,25.00,1.800,GHz\n";
    assert_eq!(printed(Style::Separated(",".into()), &runs[..1]), wanted);
    assert_has(
        &printed(Style::Separated(";".into()), &runs),
        &["1000000000;;cycles;10.00%;125000000;25.00;2.000;GHz"],
    );
    let text = printed(Style::Own(Format::Text), &runs);
    assert_has(
        &text,
        &["stats for 'x' (2 runs):", "500.00 msec task-clock", "( +- 10.00% )  (25.00%)"],
    );
    let json = printed(Style::Own(Format::Json), &runs[..1]);
    assert_has(&json, &[r#""event":"cycles","value":900000000,"estimated":true"#]);
}

#[test]
fn defaults_are_counted_and_the_exit_code_is_passed_on() {
    let Some(shop) = Workshop::for_timers() else { return };
    let counts = shop.run("stat --format json ./known exit 42").exits(42).objects("count");
    assert_eq!(counts.len(), 8);
    assert!(counts[0]["value"].as_u64().unwrap() > 0 && counts[3]["value"].as_u64().unwrap() > 10);
    shop.write("crash.sh", "kill -SEGV $$");
    shop.run("stat sh crash.sh").exits(139);
    assert_has(&shop.run("stat no-such-command").exits(1).stderr, &["no such command"]);
    shop.run("stat").exits(2);
}

#[test]
fn children_count_unless_they_are_left_out() {
    let Some(shop) = Workshop::for_breakpoints() else { return };
    assert_eq!(shop.counts("-e w:counter ./known threads"), [520]);
    assert_eq!(shop.counts("-i -e w:counter ./known threads"), [0]);
}

#[test]
fn repeats_give_a_mean_and_intervals_add_up() {
    let Some(shop) = Workshop::for_breakpoints() else { return };
    assert_has(
        &shop.run("stat -r 3 -x, -e w:counter ./known").exits(0).stdout,
        &["130,,w:counter,0.00%,"],
    );
    let ran = shop.run("stat --format json -I 5 -e w:counter ./known hot 40000").exits(0);
    // An interval in which the program did not run has no count.
    let intervals: Vec<_> =
        ran.objects("count").iter().filter_map(|it| it["value"].as_u64()).collect();
    assert!(intervals.len() > 1);
    assert_eq!(intervals.iter().sum::<u64>(), 40_000);
}

#[test]
fn a_filter_narrows_a_tracepoint() {
    let event = "syscalls:sys_enter_exit_group";
    let Some(shop) = Workshop::needing(event) else { return };
    assert_eq!(
        shop.counts(&format!(
            "-e {event} --filter error_code==0 -e {event} --filter error_code==1 ./known"
        )),
        [1, 0]
    );
}

#[test]
fn a_running_process_is_split_by_thread() {
    let Some(shop) = Workshop::for_timers() else { return };
    let mut program = Running::spawn(&mut shop.here(Command::new(shop.path("known")), "attach"));
    program.read_line();
    let ran = shop.run(&format!(
        "stat --format json --per-thread -e task-clock --timeout 20 -p {}",
        program.0.id()
    ));
    let counts = ran.exits(0).objects("count");
    assert_eq!(
        (counts.len(), &counts[0]["part"]),
        (3, &format!("known-{}", program.0.id()).into())
    );
}

//! Timer samples, which show the instruction after the one that was stalled.

use crate::common::{ptdec, run_with_input};
use crate::workshop::Workshop;
use crate::{fields, touched};

#[test]
fn timer_samples_rank_the_members_in_every_view() {
    let shop = Workshop::new();
    shop.compile("chase.c", include_str!("programs/chase.c"), "-O2").unwrap();
    let Some(_) = shop.record("-e cpu-clock:u -F 10000 -- ./program") else { return };
    let mut members = shop.objects("types -C item", "member");
    let counted = touched(&members, "name samples");
    members.sort_by_key(|member| std::cmp::Reverse(member["samples"].as_u64()));
    let samples: Vec<_> =
        members.iter().map(|member| member["samples"].as_u64().unwrap()).collect();
    assert_eq!(touched(&members[..3], "name"), ["first", "second", "third"], "{counted:?}");
    assert!(samples[3..].iter().sum::<u64>() * 50 < samples.iter().sum(), "{counted:?}");
    assert_eq!(fields(&shop.objects("types", "coverage")[0], "corrected source"), "true imprecise");

    let rows = shop.objects("report --sort type,member", "row");
    let rows =
        rows.iter().filter(|row| row["data_type"] == "item").map(|row| fields(row, "member"));
    assert_eq!(rows.take(3).collect::<Vec<_>>(), ["first", "second", "third"]);

    for format in ["text", "json", "csv"] {
        let hits = shop.ptdec(&format!("annotate --hits --format {format}")).exits(0).stdout;
        let piped = run_with_input(
            shop.enter(ptdec().args("types --annotate -C item --format json".split(' '))),
            hits.as_bytes(),
        );
        assert_eq!(touched(&piped.exits(0).objects("member"), "name samples"), counted, "{format}");
    }

    let hottest = |line| {
        let hits = shop.objects(line, "instruction");
        fields(hits.iter().max_by_key(|hit| hit["samples"].as_u64()).unwrap(), "member corrected")
    };
    assert_eq!(hottest("annotate main --hits"), "first true");
    assert_eq!(hottest("annotate main --hits --no-correction"), "null false");
    let listing = shop.ptdec("annotate main").exits(0).stdout;
    assert!(
        listing.contains("# item::first") && listing.contains("sum += PICK->third;"),
        "{listing}"
    );
}

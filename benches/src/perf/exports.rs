//! Not measured yet.

pub fn run(bench: &crate::bench::Bench) -> anyhow::Result<()> {
    bench.skip("perf/exports", "not measured yet");
    Ok(())
}

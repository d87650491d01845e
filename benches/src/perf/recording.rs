//! Not measured yet.

pub fn run(bench: &crate::bench::Bench) -> anyhow::Result<()> {
    bench.skip("perf/recording", "not measured yet");
    Ok(())
}

//! Not measured yet.

pub fn run(bench: &crate::bench::Bench) -> anyhow::Result<()> {
    bench.skip("embedding", "not measured yet");
    Ok(())
}

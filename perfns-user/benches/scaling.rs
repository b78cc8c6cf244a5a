//! Prints how many samples a second the recorder can take, by simulation.

use perfns_user::testing::simulation::{Cost, simulate};

fn main() -> anyhow::Result<()> {
    println!(
        "| CPUs | threads that may read rings | own thread, each sample | other threads | samples a second |"
    );
    println!("|---|---|---|---|---|");
    for (cpus, threads) in [(2, 2), (16, 16), (64, 64), (256, 1), (256, 256)] {
        let Cost { serial, parallel } = simulate(cpus, threads, tempfile::tempdir()?.path())?;
        // The recorder waits for the readers, of which there are at most 16, with two rings each.
        let each = serial + parallel / (cpus as u32 / 2).min(16);
        println!(
            "| {cpus} | {} | {serial:?} | {parallel:?} | {:.1} million |",
            threads.min(16),
            1e-6 / each.as_secs_f64()
        );
    }
    Ok(())
}

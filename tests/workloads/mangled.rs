//! Burns in a function whose name is mangled.

mod shapes {
    #[inline(never)]
    pub fn turn(rounds: u64) {
        for round in 0..rounds {
            std::hint::black_box(round);
        }
    }
}

fn main() -> std::io::Result<()> {
    std::fs::write("/proc/self/comm", "t:mangled")?;
    shapes::turn(std::hint::black_box(400_000_000));
    std::fs::write("/proc/self/comm", "resting")
}

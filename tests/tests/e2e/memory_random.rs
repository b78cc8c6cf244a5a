//! Seeded random runs of `workloads/memory.c`, held to what each piece of code really is.

use crate::dice::Dice;
use crate::memory::{PLUGINS, record, with_memory};

const SLOTS: usize = 4;
const STEPS: usize = 250;
const MAX_DEPTH: usize = 3;

#[test]
fn no_sample_gets_a_wrong_name_whatever_processes_do_to_their_code() {
    let scratch = with_memory();
    let seeds = std::env::var("PERFNS_SEEDS").map_or(6, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let mut script =
            Script { dice: Dice::new(&format!("memory {seed}")), words: Vec::new(), generated: 0 };
        script.add_process(&mut [Code::None; SLOTS], 0, STEPS);
        let steps = script.words.join(" ");
        let samples = record(&scratch, &steps).samples();

        let tagged = samples.matching(|sample| {
            sample.comm.starts_with("t:") && sample.user_frames().next().is_some()
        });
        tagged.assert_all(
            &format!("the name is right or absent, with seed {seed}: {steps}"),
            |sample| {
                let tag = &sample.comm[2..];
                match &sample.leaf().symbol {
                    Some(name) => [&format!("hot_{tag}"), &format!("jit_{tag}"), "run_code"]
                        .contains(&name.as_str()),
                    None => sample.leaf().reason.is_some(),
                }
            },
        );
        let is_named = |sample: &perfns_tests::Sample| sample.leaf().symbol.is_some();
        let in_files = tagged.matching(|sample| PLUGINS.contains(&&sample.comm[2..]));
        in_files.assert_share(99, &format!("files are named, with seed {seed}"), is_named);
        let listed = tagged.matching(|sample| sample.comm.starts_with("t:listed"));
        listed.assert_share(20, &format!("listed code is named, with seed {seed}"), is_named);
    }
}

#[derive(Clone, Copy)]
enum Code {
    None,
    File,
    Generated { number: usize, is_listed: bool },
}

struct Script {
    dice: Dice,
    words: Vec<String>,
    generated: usize,
}

impl Script {
    /// Leaves in `slots` what the process has when it ends, or when it first runs exec.
    fn add_process(&mut self, slots: &mut [Code; SLOTS], depth: usize, steps: usize) {
        for done in 0..steps {
            match self.dice.below(40) {
                0 => {
                    self.words.push("exec".into());
                    return self.add_process(&mut [Code::None; SLOTS], depth, steps - done - 1);
                }
                kind @ 1..=3 if depth < MAX_DEPTH => {
                    let (mut copy, steps) = (*slots, 1 + self.dice.below(12));
                    self.words.push(if kind == 1 { "fork" } else { "share" }.into());
                    self.add_process(if kind == 1 { &mut copy } else { slots }, depth + 1, steps);
                    self.words.push("end".into());
                }
                4 => {
                    self.words.push("empty".into());
                    (0..SLOTS).for_each(|slot| self.list(slot, slots[slot]));
                }
                _ => self.add_step(slots),
            }
        }
    }

    fn add_step(&mut self, slots: &mut [Code; SLOTS]) {
        let (slot, other) = (self.dice.below(SLOTS), self.dice.below(SLOTS));
        let milliseconds = self.dice.pick(&[1, 3, 10, 20]);
        match (self.dice.below(12), slots[slot]) {
            (0, _) => {
                slots[slot] = Code::File;
                self.words.push(format!("load {slot} {}", self.dice.pick(&PLUGINS)));
            }
            (1, _) | (_, Code::None) => {
                self.generated += 1;
                slots[slot] =
                    Code::Generated { number: self.generated, is_listed: self.dice.below(4) > 0 };
                self.words.push(format!("generate {slot}"));
                self.list(slot, slots[slot]);
            }
            (2, _) => {
                slots[slot] = Code::None;
                self.words.push(format!("unmap {slot}"));
            }
            (3, code) if other != slot => {
                (slots[slot], slots[other]) = (Code::None, code);
                self.words.push(format!("move {slot} {other}"));
                self.list(other, code);
            }
            (_, Code::File) => self.words.push(format!("call {slot} {milliseconds}")),
            (_, Code::Generated { number, is_listed }) => {
                let kind = if is_listed { "listed" } else { "secret" };
                self.words.push(format!("run {slot} {kind}{number} {milliseconds}"));
            }
        }
    }

    fn list(&mut self, slot: usize, code: Code) {
        if let Code::Generated { number, is_listed: true } = code {
            self.words.push(format!("list {slot} listed{number}"));
        }
    }
}

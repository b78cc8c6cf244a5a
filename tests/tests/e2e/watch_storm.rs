//! Several processes make random changes at once, and `watch` must agree with all that they log.
//!
//! `PERFNS_STRESS_OPERATIONS` sets how many, and `PERFNS_STRESS_SEED` which.

use std::collections::HashMap;
use std::env;
use std::time::Instant;

use perfns_tests::{Running, Signal, assert_contains};
use serde_json::Value;

use crate::dice::Dice;
use crate::truth::{
    assert_agrees, events, logged, of_kind, start_changes, start_target, start_watching,
    with_changes,
};

const WORKERS: usize = 4;
const COUNTED: [&str; 5] = ["fork", "exec", "unshare", "setns", "chroot"];
const DEEPEST: usize = 3;
const CHEAP_KINDS: [&str; 5] = ["uts", "uts", "cgroup", "uts,cgroup", "ipc"];

#[test]
fn watch_agrees_with_every_change_of_a_random_storm() {
    let operations = env::var("PERFNS_STRESS_OPERATIONS").map_or(100_000, |n| n.parse().unwrap());
    let seed = env::var("PERFNS_STRESS_SEED").unwrap_or_default();
    let scratch = with_changes();
    let (_target, target) = start_target(&scratch);
    let mut dice = Dice::new(&seed);
    let start_worker = |worker| {
        scratch.write(&format!("plan{worker}"), plan(&mut dice, operations / WORKERS + 1));
        let steps = format!("target {} pause lines plan{worker} pause", target["pid"]);
        start_changes(&scratch, &steps)
    };
    let mut workers: Vec<_> = (0..WORKERS).map(start_worker).collect();
    let pids: Vec<_> = workers.iter().map(|worker| worker.pid().to_string()).collect();
    let watcher = start_watching(&scratch, &format!("-p {}", pids.join(",")));

    let started = Instant::now();
    workers.iter_mut().for_each(Running::resume);
    workers.iter_mut().for_each(Running::wait_for_pause);
    let elapsed = started.elapsed();
    watcher.signal(Signal::INT);
    let messages = watcher.succeed().stderr;
    assert_contains(
        &messages,
        &format!(" 0 lost; the thread map went from {WORKERS} to {WORKERS} "),
    );

    let mut counts = COUNTED.map(|kind| (kind, 0));
    for (worker, events) in workers.iter().zip(&by_worker(events(&scratch), &workers)) {
        assert_agrees(events, &logged(&worker.stdout()));
        counts.iter_mut().for_each(|(kind, count)| *count += of_kind(events, kind).len());
    }
    let total: usize = counts.iter().map(|(_, count)| count).sum();
    println!("{total} operations in {elapsed:.1?}: {counts:?}\n{messages}");
    assert!(total >= operations, "only {total} operations");
}

/// Workers may take turns at one tid, so each event goes to the worker that its thread came from.
fn by_worker(events: Vec<Value>, workers: &[Running]) -> Vec<Vec<Value>> {
    let pids = workers.iter().map(|worker| u64::from(worker.pid()));
    let mut owners: HashMap<_, usize> = pids.zip(0..).collect();
    let mut shares = vec![Vec::new(); workers.len()];
    for event in events {
        let tid = event["tid"].as_u64().unwrap();
        let owner = owners[&event["parent_tid"].as_u64().unwrap_or(tid)];
        owners.insert(tid, owner);
        shares[owner].push(event);
    }
    shares
}

/// One process a line, with at least this many steps that are sure to change something.
fn plan(dice: &mut Dice, operations: usize) -> String {
    // Network namespaces are slow to free, so there is only one.
    let mut planner = Planner { dice, text: "unshare net\n".into(), operations: 0 };
    while planner.operations < operations {
        planner.process(0);
        planner.text.push('\n');
    }
    planner.text
}

struct Planner<'a> {
    dice: &'a mut Dice,
    text: String,
    operations: usize,
}

impl Planner<'_> {
    fn process(&mut self, depth: usize) {
        self.operations += 1;
        self.steps(depth, true);
        match self.dice.below(16) {
            // A thread execs, which ends its leader.
            0 => {
                self.block("note exit thread { unshare fs exec", |this| this.steps(depth + 1, true))
            }
            // Joining a mount namespace also resets the root.
            1 => self.add("setns mnt"),
            2 => self.block("unshare pid,time fork {", |this| this.process(depth + 1)),
            _ => {}
        }
    }

    fn steps(&mut self, depth: usize, is_leader: bool) {
        for _ in 0..self.dice.below(12) {
            let kinds = self.dice.pick(&CHEAP_KINDS);
            match self.dice.below(if depth < DEEPEST { 40 } else { 34 }) {
                0..8 => self.add_counted(&format!("unshare {kinds}"), 1),
                8..13 => self.add_counted("unshare uts setns uts", 2),
                13..17 => self.add_counted(&format!("unshare {kinds} pidfd {kinds}"), 2),
                17..24 => self.add_counted("chroot jail0 chroot jail1", 2),
                // The working directory stays outside the jail, and so leads back to the true root.
                24..27 => self.add(&format!("chroot {}", "../".repeat(16))),
                27..29 => {
                    let number = self.dice.below(1000);
                    self.add(&format!("rename name{number}"));
                }
                29 => self.add_counted("unshare mnt", 1),
                30..33 if is_leader => self.add_counted("exec", 1),
                30..34 => self.add("refused"),
                34..36 => {
                    self.operations += 1;
                    self.block("thread { unshare fs", |this| this.steps(depth + 1, false));
                }
                _ => {
                    let how = self.dice.pick(&["fork {", "clone uts {", "clone3 pid,cgroup {"]);
                    self.block(how, |this| this.process(depth + 1));
                }
            }
        }
    }

    fn block(&mut self, opening: &str, fill: impl FnOnce(&mut Self)) {
        self.add(opening);
        fill(self);
        self.add("}");
    }

    fn add_counted(&mut self, steps: &str, operations: usize) {
        self.operations += operations;
        self.add(steps);
    }

    fn add(&mut self, steps: &str) {
        self.text.extend([steps, " "]);
    }
}

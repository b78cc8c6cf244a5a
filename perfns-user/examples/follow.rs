//! Follows a process and all that it starts, until it exits. It needs root.
//!
//! `cargo build --example follow && sudo target/debug/examples/follow PID`

use std::time::Duration;

use perfns_user::{Cause, Pid, Selection, TrackedThread, Tracker, Update};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pid = Pid(std::env::args().nth(1).ok_or("give a process id")?.parse()?);
    let tracker = Tracker::start(Selection::Processes(vec![pid]))?;
    let leader = tracker.thread(pid).ok_or("the process has exited")?;
    println!("found {}, alive: {}", describe(&leader), tracker.is_alive(&leader));

    loop {
        match tracker.next_update(Duration::from_secs(1))? {
            Some(Update::Changed(change)) => {
                println!("{:?} {}", change.cause, describe(&change.thread));
                if (change.cause, change.thread.tid) == (Cause::Exit, pid) {
                    break;
                }
            }
            Some(_) => println!("changes were lost"),
            None if tracker.is_alive(&leader) => {}
            None => break,
        }
    }
    println!("alive: {}, threads: {}", tracker.is_alive(&leader), tracker.threads().len());
    Ok(())
}

fn describe(thread: &TrackedThread) -> String {
    let TrackedThread { tid, comm, nsinfo, .. } = thread;
    let root = nsinfo.root.clone().unwrap_or_default();
    format!("{tid} {comm} uts:[{}] root {root}", nsinfo.namespaces.uts)
}

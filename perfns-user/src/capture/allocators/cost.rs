//! Measures what a uprobe costs on this machine, by probing the recorder's own allocator for a moment.

use std::fs::File;
use std::hint::black_box;

use super::attach::link;
use super::functions::{self, is_allocator_library};
use crate::capture::task_proc::parse_mapping;
use crate::sys::clock::{self, Time};
use crate::sys::{Pid, procfs};

const BLOCKS: u64 = 200;
const ROUNDS: usize = 5;

/// The nanoseconds that a call takes longer. `None` if the recorder's allocator has no symbols.
pub fn of_a_call(programs: [u32; 2]) -> Option<Time> {
    let maps = procfs::read_text("self/maps").ok()?;
    let mut mappings = maps.lines().filter_map(|line| parse_mapping(line.as_bytes(), b"/"));
    let library = mappings.find(is_allocator_library).map(|it| File::open(it.path.as_path()));
    let file = library.unwrap_or_else(|| procfs::open("self/exe")).ok()?;
    let functions = functions::find(&file).filter(|functions| !functions.is_empty())?;
    let time = || {
        let round = |_| {
            let start = clock::thread_cpu_time();
            (0..BLOCKS).for_each(|value| drop(black_box(Box::new(value))));
            clock::thread_cpu_time() - start
        };
        (0..ROUNDS).map(round).min().unwrap_or(0)
    };
    let plain = time();
    let _links = link(&file, &functions, Pid(std::process::id() as i32), programs).ok()?;
    Some(time().saturating_sub(plain) / (2 * BLOCKS))
}

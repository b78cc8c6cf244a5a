//! Reads the stacks of goroutines that are parked, by their frame pointers.

use rustc_hash::FxHashMap;

use super::variables::{MAX_GOROUTINES, OWN_ADDRESS, Sections, Variables};
use crate::model::Address;
use crate::runtimes::interface::{
    Inspected, Inspection, Memory, Pages, TaskStack, Tasks, read_twice,
};
use crate::runtimes::labels::GoroutineLabels;
use crate::sys::Text;

// The words of `g`.
const STACK_END: usize = 1;
const SAVED_SP: usize = 7;
const SAVED_PC: usize = 8;
/// `sched.bp` is the second of these up to Go 1.24, and then the first. While a goroutine is parked,
/// the other is 0.
const SAVED_FP: [usize; 2] = [12, 13];
// From its status on.
const WAIT_SINCE: usize = 3;
const WAIT_REASON: usize = 4;

const RUNNABLE: u32 = 1;
const WAITING: u32 = 4;
/// The collector sets this in the status while it reads the stack.
const SCANNED: u32 = 0x1000;

const MAX_FRAMES: usize = 2048;
const MAX_REASON_BYTES: u64 = 64;

#[derive(PartialEq)]
struct Goroutine {
    /// Where its stack was. The runtime moves a stack to shrink it.
    sp: u64,
    addresses: Vec<Address>,
    is_whole: bool,
    /// `None` if it can run.
    reason: Option<u8>,
    /// When a collection first found it waiting, or 0.
    since: u64,
}

pub fn inspect(
    inspection: &Inspection,
    sections: &Sections,
    mut labels: Option<GoroutineLabels<'_>>,
    memory: Memory<'_>,
) -> Option<Inspected> {
    let search = || sections.search(inspection.bias, memory);
    let variables: Variables = postcard::from_bytes(&inspection.memo).ok().or_else(search)?;
    let mut found = Inspected::default();
    (found.memo, found.may_have_tasks) = (postcard::to_stdvec(&variables).ok()?, true);
    let (mut pages, mut reasons) = (Pages::new(memory), FxHashMap::default());
    let [array, len]: [u64; 2] = read_twice(|| {
        pages.forget();
        pages.value(variables.goroutines)
    })?;
    // The array may be replaced by a larger one, so it is read before anything slow.
    let chosen = inspection.sample(len.min(MAX_GOROUTINES));
    let chosen =
        chosen.filter_map(|(index, count)| Some((pages.pointer(array, 8 * index)?, count)));
    for (address, count) in Vec::from_iter(chosen) {
        let read = || {
            let goroutine =
                read(&mut pages, address, variables.status, inspection.wants_runnable_tasks)?;
            Some((goroutine, labels.as_mut().map(|labels| labels.of(address)).unwrap_or_default()))
        };
        let Some((Goroutine { addresses, is_whole, reason, since, .. }, labels)) = read_twice(read)
        else {
            continue;
        };
        let reason = reasons.entry(reason).or_insert_with(|| match reason {
            Some(number) => reason_text(&mut pages, variables.reasons?, number),
            None => Some("runnable".into()),
        });
        let stack =
            TaskStack { addresses, lines: Vec::new(), reason: reason.clone(), is_whole, labels };
        found.add(stack, Tasks { count, since: (since != 0).then_some(since) });
    }
    Some(found)
}

fn read(pages: &mut Pages<'_>, address: u64, status: u64, may_run: bool) -> Option<Goroutine> {
    pages.forget();
    let words: [u64; 24] = pages.value(address)?;
    let rest: &[u64; 5] = words.get(status as usize / 8..)?.first_chunk()?;
    let reason = match rest[0] as u32 & !SCANNED {
        _ if words[OWN_ADDRESS as usize / 8] != address => return None,
        WAITING => Some(rest[WAIT_REASON] as u8),
        RUNNABLE if may_run => None,
        _ => return None,
    };
    let (sp, mut fp) = (words[SAVED_SP], words[SAVED_FP[0]] | words[SAVED_FP[1]]);
    // On aarch64 a frame pointer is saved just below its frame.
    let mut rest_of_stack = sp.checked_sub(8)?..words[STACK_END];
    let mut addresses = vec![Address(words[SAVED_PC])];
    while rest_of_stack.contains(&fp) && addresses.len() < MAX_FRAMES {
        let [caller_fp, return_address]: [u64; 2] = pages.value(fp)?;
        addresses.push(Address(return_address));
        (rest_of_stack.start, fp) = (fp + 1, caller_fp);
    }
    // One that was preempted may have been in a function without a frame, whose caller is skipped.
    let is_whole = fp == 0 && reason.is_some();
    Some(Goroutine { sp, addresses, is_whole, reason, since: rest[WAIT_SINCE] })
}

fn reason_text(pages: &mut Pages<'_>, table: u64, number: u8) -> Option<Text> {
    let [text, len]: [u64; 2] = pages.value(table.wrapping_add(16 * u64::from(number)))?;
    let text = (1..=MAX_REASON_BYTES).contains(&len).then(|| pages.bytes(text, len as usize))??;
    Some(text.as_slice().into())
}

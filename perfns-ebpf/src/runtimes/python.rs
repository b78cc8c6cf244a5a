//! Runs the walker of CPython's frames on the current thread.

use perfns_common::runtime::python::Records;

use super::CurrentThread;
use crate::kernel::{self, at, setting};
use crate::maps;

#[inline(always)]
pub fn read_frames(thread: &CurrentThread) -> bool {
    runs_python(thread) && walk(thread)
}

#[inline(never)]
fn runs_python(thread: &CurrentThread) -> bool {
    let Some(walker) = maps::python_walker() else { return false };
    walker.find_thread(thread, kernel::current_task().read(at!(task_thread_pointer)))
}

#[inline(never)]
fn walk(thread: &CurrentThread) -> bool {
    let (Some(walker), Some(seed)) = (maps::python_walker(), super::seed()) else { return false };
    let (Some(frames), Some(code)) = (maps::runtime_frames(), maps::runtime_code()) else {
        return false;
    };
    walker.walk(
        thread,
        seed,
        Records { frames, code, is_for_leaf: setting!(adds_leaf_function) != 0 },
    )
}

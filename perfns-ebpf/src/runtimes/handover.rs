//! Decides which walkers a sample goes to, and gives each what it starts from.
//!
//! First run the walkers of frames in the heap, one after another. Then the native unwinder runs, and
//! stops for the walker of frames on the stack.

use perfns_common::mix;
use perfns_common::runtime::{Description, Placement, Records, Start, Walker, WalkerId};
use perfns_common::unwind::{Cursor, Span, store};

use super::current_thread::CurrentThread;
use crate::kernel::{self, Trigger, Typed, at, opaque, setting};
use crate::maps::scratch::{Handover, stage};
use crate::maps::{self, batch};

impl Handover {
    /// The place of the program that unwinds, in an array of programs.
    const UNWINDER: u32 = WalkerId::COUNT as u32;

    /// Begins a sample of the current thread.
    #[inline(always)]
    pub fn begin(&mut self) {
        batch::begin();
        (self.stage, self.walks, self.heap_walks) = (stage::IN_HEAP, 0, 0);
        self.pending = WalkerId::SELF_SUFFICIENT;
        // Its walker is the last, and loads its description itself.
        let labels = maps::current_process()
            .map_or(0, |it| it.memory.runtimes[Placement::Labels as usize].file);
        self.pending |= ((labels | labels.wrapping_neg()) >> 63 << WalkerId::Labels as u32) as u32;
        if self.load_description(Placement::InHeap as usize) {
            self.pending |= 1 << (self.walk.start.description.walker % 32);
        }
    }

    /// The place of the program that is to run next. A walker must have returned, or `begin` has.
    #[inline(always)]
    pub fn next_program(&mut self) -> u32 {
        let pending = opaque(&self.pending);
        self.pending = pending & pending.wrapping_sub(1);
        // This counts the bits below the lowest one that is set, and takes the verifier no branch.
        let bits = pending | 1 << Self::UNWINDER;
        (!bits & bits.wrapping_sub(1)).count_ones()
    }

    /// Goes on to the native stack. Returns whether the process has a runtime with frames there.
    #[inline(always)]
    pub fn leave_heap(&mut self) -> bool {
        let has_runtime = self.load_description(Placement::OnStack as usize);
        (self.pending, self.spans_passed, self.walk.spans.len) = (0, 0, 0);
        self.stage = if has_runtime { stage::BEFORE_SPANS } else { stage::NO_SPANS };
        has_runtime
    }

    /// Has the walker of frames on the stack begin where the unwinder has stopped.
    #[inline(never)]
    pub fn start_from(&mut self, cursor: &Cursor) {
        let start = &mut self.walk.start;
        start.go_to(cursor, setting!(is_arm) != 0);
        self.stage = stage::AMONG_SPANS;
    }

    #[inline(always)]
    pub fn next_span(&self) -> Option<&Span> {
        let index = opaque(&self.spans_passed);
        self.walk.spans.spans.get(index as usize).filter(|_| index < self.walk.spans.len)
    }

    /// Returns whether the current process has a described runtime with this placement.
    #[inline(never)]
    fn load_description(&mut self, placement: usize) -> bool {
        let Some(process) = maps::current_process() else { return false };
        let Some(mapped) = process.memory.runtimes.get(placement) else { return false };
        if mapped.file == 0 {
            return false;
        }
        let own = Description::key_in_namespace(mapped.file, process.task.view.mnt_ns_id);
        let of_file = || maps::description(mapped.file).filter(|it| it.is_from_memory == 0);
        let Some(description) = maps::description(own).or_else(of_file) else { return false };
        let own = bytemuck::bytes_of_mut(&mut self.walk.start.description);
        kernel::copy(bytemuck::bytes_of(description), own);
        self.walk.start.mapped = *mapped;
        self.walk.start.mapped.adopt_copy(description.builtin_bytes);
        true
    }

    /// With the seeds, no container can give its names to another, and the recorder can have all
    /// text sent again. Returns whether that worked.
    #[inline(never)]
    fn set_seeds(&mut self) -> bool {
        let (Some(control), Some(process)) = (maps::control(), maps::current_process()) else {
            return false;
        };
        let (process, tid) = (&process.task, kernel::current_ids().1);
        self.walk.start.set_seeds(
            mix(control.code_seed, &process.view.mnt_ns_id),
            store::anonymous_code(process.start_time, process.exec_id, process.kernel_pid),
            mix(tid.into(), &Typed::current_task().load(at!(task_start))),
        );
        self.walk.start.is_for_leaf = (setting!(unwinds) == 0).into();
        true
    }

    #[inline(never)]
    fn send_frames(&mut self, trigger: Trigger, placement: Placement) {
        let Some(frames) = maps::runtime_frames() else { return };
        batch::add(trigger, frames.bytes::<CurrentThread>());
        self.walks += 1;
        match placement {
            Placement::OnStack => batch::add(trigger, self.walk.spans.bytes::<CurrentThread>()),
            Placement::InHeap => self.heap_walks += 1,
            Placement::Labels => {}
        }
    }
}

/// Runs a walker that has found the current thread, and sends the frames that it finds.
#[inline(always)]
pub fn run<W: Walker>(id: WalkerId, walker: &mut W, trigger: Trigger) {
    let thread = CurrentThread(trigger);
    let Some(handover) = maps::handover() else { return };
    let lacks_description =
        W::PLACEMENT == Placement::Labels && !handover.load_description(Placement::Labels as usize);
    if lacks_description || !handover.set_seeds() {
        return;
    }
    if W::NEEDS_REGISTERS {
        let first = 8 * Start::first_register(setting!(is_arm) != 0) as u32;
        kernel::user_registers().plus(first).read_words(&mut handover.walk.start.registers);
    }
    let (Some(frames), Some(code), Some(compiled)) =
        (maps::runtime_frames(), maps::runtime_code(), maps::compiled_code())
    else {
        return;
    };
    if (Records { walk: &mut handover.walk, frames, code, compiled })
        .fill(id as u8, walker, &thread)
    {
        handover.send_frames(trigger, W::PLACEMENT);
    }
}

/// Returns whether the current thread may have frames for this walker.
#[inline(always)]
pub fn find_thread<W: Walker>(walker: &mut W) -> bool {
    let Some(handover) = maps::handover() else { return false };
    let pointer = &mut handover.walk.start.thread_pointer;
    Typed::current_task().copy_word(at!(task_thread_pointer), pointer);
    // The search sends nothing.
    walker.find_thread(&CurrentThread(Trigger::NONE), opaque(pointer))
}

//! HotSpot. `perfns_common::runtime::hotspot` walks its frames.

mod bytecode;
mod class;
mod code;
mod late_method;
mod layout;
mod method;
mod names;
mod plumbing;
mod smap;
mod structs;
mod thread_names;
mod waits;

use std::sync::Arc;

use bstr::ByteSlice;
use perfns_common::runtime::{CodeHead, WalkerId};

use self::late_method::Unread;
use self::method::NAME;
use self::structs::Structs;
use super::interface::{
    Advice, AllocationHooks, Code, CodeQuery, Described, FoundCode, Image, Inspected, Inspection,
    Memory, NotRunning, OpenImage, Pages, Process, Recognised, Role, Runtime, TaskKind, WaitRule,
};
use crate::model::{CodeFile, FramePointers, Interpreter, Mapping};

const TITLE: &str = "Java";
/// The version of HotSpot in JDK 8.
const HOTSPOT_OF_JDK_8: u32 = 25;
/// How the lines of HotSpot's own perf map begin. Agents that follow a JVM as it compiles write no
/// `0x`, and no zeros.
const PADDED_ADDRESS: &[u8] = b"0x0000";

pub struct Java;

impl Runtime for Java {
    fn language(&self) -> &'static str {
        NAME
    }

    fn otlp_frame_type(&self) -> &'static str {
        "jvm"
    }

    fn file_names(&self) -> &'static [&'static str] {
        &["libjvm.", "java"]
    }

    fn advice(&self) -> Advice {
        Advice {
            perf_map: Some(
                "run java with -XX:+PreserveFramePointer and an agent that writes a jitdump, such as perf's libperf-jvmti.so",
            ),
            recording: Some(
                "record with `sudo perfns-user record -g`, which reads JDK 8 and later as they are",
            ),
            inlined_code: Some(
                "start java with -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints",
            ),
            ..Advice::default()
        }
    }

    fn walker(&self) -> Option<WalkerId> {
        Some(WalkerId::HotSpot)
    }

    fn recognise(&self, file: &dyn CodeFile) -> Option<Recognised> {
        Image::in_memory(file.bytes())?.exports(&[structs::TABLE]).find(structs::TABLE)?;
        Some(Recognised::by_title(NAME, TITLE))
    }

    fn smallest_described_file(&self) -> Option<u64> {
        Some(4 << 20)
    }

    fn describe(
        &self,
        image: &OpenImage<'_>,
        mapping: &Mapping,
        memory: Memory<'_>,
    ) -> Result<Option<Described>, NotRunning> {
        describe(image, mapping, memory)
    }

    fn decode(&self, head: &CodeHead, text: &[u8]) -> Option<Arc<dyn Code>> {
        Some(Arc::new(code::JavaCode::decode(head, text)?))
    }

    fn read_later(&self, request: &[u8], process: Process<'_>) -> Option<Vec<u8>> {
        let unread: Unread = postcard::from_bytes(request).ok()?;
        postcard::to_stdvec(&unread.read(process.memory)?).ok()
    }

    fn look_up_code(&self, query: &CodeQuery, process: Process<'_>) -> Vec<FoundCode> {
        let (memory, classes) =
            (&mut Pages::new(process.memory), query.places.iter().flat_map(|(_, all)| all));
        classes.filter_map(|class| class::find(&query.tables, memory, class.0)).collect()
    }

    fn role(&self, name: &str) -> Role {
        plumbing::role(name)
    }

    fn dependency_paths(&self) -> &'static [&'static str] {
        &[
            "javax/",
            "jakarta/",
            "kotlin/",
            "kotlinx/",
            "scala/",
            "org/apache/",
            "org/eclipse/",
            "org/hibernate/",
            "org/springframework/",
            "com/fasterxml/",
            "com/google/",
            "io/netty/",
        ]
    }

    fn is_library(&self, file: &[u8]) -> bool {
        ["java/", "jdk/", "sun/", "com/sun/"]
            .iter()
            .any(|package| file.starts_with(package.as_bytes()))
    }

    fn is_plumbing(&self, function: &str) -> bool {
        plumbing::is_generated(function)
    }

    /// One runs when a thread has used up its allocation buffer, and one for an object too large for that.
    fn allocation_hooks(&self) -> Option<AllocationHooks> {
        let symbols = &[
            "_ZN11AllocTracer27send_allocation_in_new_tlabE",
            "_ZN11AllocTracer28send_allocation_outside_tlabE",
            "_ZN11AllocTracer33send_allocation_in_new_tlab_eventE11KlassHandleP8HeapWord",
            "_ZN11AllocTracer34send_allocation_outside_tlab_eventE11KlassHandleP8HeapWord",
        ];
        Some(AllocationHooks { file: "libjvm.so", symbols, size_argument: 2 })
    }

    fn collector_functions(&self) -> &'static [&'static str] {
        &[
            "WorkerThread::run",
            "GangWorker::run",
            "GCTaskThread::run",
            "ConcurrentGCThread::run",
            "VM_*Collect*::doit",
            "VM_*GC*::doit",
            "VM_G1*::doit",
        ]
    }

    fn wait_rules(&self) -> &'static [WaitRule] {
        waits::RULES
    }

    fn task_kinds(&self) -> &'static [TaskKind] {
        waits::TASK_KINDS
    }

    fn globals(&self, file: &dyn CodeFile, interpreter: Option<&Interpreter>) -> Option<Vec<u8>> {
        interpreter.filter(|it| it.language == NAME)?;
        postcard::to_stdvec(&Image::in_memory(file.bytes())?.exports(&[structs::EXPORTS])).ok()
    }

    fn inspect(&self, inspection: &Inspection, memory: Memory<'_>) -> Option<Inspected> {
        thread_names::inspect(inspection, memory)
    }

    /// A JVM's stacks are cut as they are named, unless it was told to keep them.
    fn frame_pointers(&self) -> FramePointers {
        FramePointers::Everywhere
    }

    fn is_told_to_keep_frame_pointers(&self, arguments: &[u8], environment: &[u8]) -> Option<bool> {
        const VARIABLES: [&str; 3] = ["JAVA_TOOL_OPTIONS=", "JDK_JAVA_OPTIONS=", "_JAVA_OPTIONS="];
        let values = environment.split_str("\0").filter_map(|variable| {
            VARIABLES.iter().find_map(|name| variable.strip_prefix(name.as_bytes()))
        });
        let options: Vec<_> = arguments
            .split_str("\0")
            .chain(values.flat_map(|value| value.split(u8::is_ascii_whitespace)))
            .collect();
        let has = |option: &str| options.contains(&option.as_bytes());
        Some(has("-XX:+PreserveFramePointer") && !has("-XX:-PreserveFramePointer"))
    }

    fn may_begin_snapshot(&self, text: &[u8]) -> bool {
        text.starts_with(PADDED_ADDRESS)
    }

    fn proves_snapshot(&self, line: &[u8]) -> bool {
        line.starts_with(PADDED_ADDRESS) && line.ends_with(b" Interpreter")
    }
}

fn describe(
    image: &OpenImage<'_>,
    mapping: &Mapping,
    memory: Memory<'_>,
) -> Result<Option<Described>, NotRunning> {
    let exports =
        Some(image.exports(&[structs::EXPORTS])).filter(|all| all.find(structs::TABLE).is_some());
    let Some((exports, (code, landmark))) = exports.zip(image.code_start()) else {
        return Ok(None);
    };
    let landmark_address = mapping.load_bias().wrapping_add(landmark.0);
    let structs = Structs::read(
        &|name| Some(exports.find(name)?.0.wrapping_sub(code).wrapping_add(landmark_address)),
        memory,
    )
    .ok_or(NotRunning)?;
    let version = match structs.address("CodeCache::_heaps") {
        Some(_) => structs.version,
        None => (structs.version == Some(HOTSPOT_OF_JDK_8)).then_some(8),
    };
    let layout = version.and_then(|version| layout::of(&structs, version, landmark_address));
    let title = version.map_or(TITLE.into(), |version| format!("{TITLE} {version}"));
    let mut found = Described::new(WalkerId::HotSpot, title);
    found.is_from_memory = true;
    if let Some(layout) = layout {
        found.tables = class::tables(&layout);
        found.set_description(|description| {
            description.landmark = landmark.0;
            description.set_layout(&layout);
        });
    }
    Ok(Some(found))
}

//! Stacks that no workload can produce at will, written into a recording and read back.

use std::fs::File;

use crate::capture::Files;
use crate::format::file::{FileWriter, Reader};
use crate::format::notes::Note;
use crate::format::records::SampleFields;
use crate::model::{Address, FileOffset, Origin, Symbol};
use crate::replay::Replay;

const KERNEL_SYMBOLS: [(u64, &str); 4] = [
    (0x100, "asm_sysvec_apic_timer_interrupt"),
    (0x200, "do_exit"),
    (0x300, "one"),
    (0x400, "two"),
];

fn names_of(kernel_stack: &[u64]) -> Vec<String> {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/recordings/v1.data");
    let start = Reader::open(File::open(example).unwrap()).unwrap().catalog.run.unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = FileWriter::new(file.reopen().unwrap(), start.clone(), None).unwrap();
    writer.note(&Note::Start(start));
    writer.note(&Note::Object(0, Origin::Kernel, Default::default()));
    writer.note(&Note::File(Files::KERNEL, Ok(0)));
    for (address, name) in KERNEL_SYMBOLS {
        let (start, end) = (FileOffset(address), FileOffset(address + 0x100));
        writer.note(&Note::Symbol(0, Symbol { start, end, entry: start, name: Some(name.into()) }));
    }
    let (frames, kernel_frames) =
        (kernel_stack.iter().copied().map(Address).collect::<Vec<_>>(), kernel_stack.len());
    writer.sample(
        1,
        &SampleFields {
            in_kernel: true,
            frames: &frames,
            kernel_frames,
            ..SampleFields::default()
        },
    );
    writer.note(&Note::End);
    writer.finish(&[]).unwrap();

    let mut names = Vec::new();
    let replay = Replay::open(file.path().into(), Default::default(), Default::default());
    (replay.unwrap())
        .run(|sample, functions| {
            let named = sample.frames.iter().flat_map(|frame| &functions[frame.function].name);
            names.extend(named.map(ToString::to_string));
            Ok(())
        })
        .unwrap();
    names
}

#[test]
fn a_call_that_ends_a_function_belongs_to_it() {
    assert_eq!(names_of(&[0x210, 0x400]), ["do_exit", "one"]);
}

#[test]
fn a_function_that_is_interrupted_at_its_first_byte_keeps_its_name() {
    assert_eq!(names_of(&[0x110, 0x400]), ["asm_sysvec_apic_timer_interrupt", "two"]);
}

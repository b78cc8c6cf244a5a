//! Compares the stacks that eBPF unwinds with framehop's, on real programs.
//!
//! Programs that share a CPU are switched out at arbitrary instructions. perfns and stock perf both
//! sample each switch, and so see the same registers and the same stack. framehop gets perf's copy.

use std::collections::HashMap;
use std::fs::{self, File};
use std::ops::Range;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, Module, Unwinder};
use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, UnwindContext, UnwindSection, X86_64,
};
use linux_perf_data::linux_perf_event_reader::constants::{
    PERF_REG_X86_BP, PERF_REG_X86_IP, PERF_REG_X86_SP,
};
use linux_perf_data::linux_perf_event_reader::{EventRecord, Mmap2Record, SampleRecord};
use linux_perf_data::{PerfFileReader, PerfFileRecord};
use object::{Object, ObjectSection, ObjectSegment};
use perfns_tests::{Sample, Scratch};

const EVERY_SWITCH: &str = "-e context-switches -c 1";
const PROGRAMS: &str = r#"
    work() { until [ -e enough ]; do "$@" > /dev/null; done; }
    work gcc -O2 -S -o - workloads/stacks.c &
    work xz -k -c -1 /usr/bin/bash &
    work perl -e '$h{$_ % 999} .= join ",", sort map { $_ * 7 } 1..50 for 1..20000' &
    work bash -c 'f() { (($1)) && f $(($1 - 1)); }; for i in {1..200}; do f 9; done' &
    wait
"#;
const LEAST_COMPARED: usize = 300;
const SAME_SWITCH_NS: u64 = 1_000_000;

/// One switch, as framehop has it.
struct Expected {
    time: u64,
    addresses: Vec<u64>,
    /// It reaches the start of the program, with no guess on the way.
    is_whole: bool,
}

#[test]
fn ebpf_and_framehop_agree_on_real_programs() {
    let scratch = Scratch::new();
    scratch.sh(&format!("cp -r '{}/workloads' .", env!("CARGO_MANIFEST_DIR")));
    scratch.write("programs", PROGRAMS);
    let script = format!(
        "perf record --no-bpf-event -N -k monotonic {EVERY_SWITCH} --call-graph dwarf,32768 -m 16M \
        -o stock.data taskset -c 0 sh programs"
    );
    let recorder = scratch.start_recording(&format!("-v -g {EVERY_SWITCH}"), &script);
    recorder.wait_until("enough switches", || {
        scratch.recording().samples_so_far().matching(is_of_program).len() >= 4 * LEAST_COMPARED
    });
    scratch.write("enough", "");
    let recording = scratch.finish_recording(recorder);
    let (samples, expected) = (recording.samples(), unwind_perfs_copies(&scratch));
    assert!(recording.samples_without_copy() * 4 >= samples.len(), "{}", recording.messages);

    let mut compared = 0;
    for sample in samples.matching(is_of_program).iter() {
        let (ours, time) = (addresses(sample), sample.json["time_ns"].as_u64().unwrap());
        let of_thread = expected.get(&sample.json["tid"].as_i64().unwrap()).into_iter().flatten();
        let same = of_thread
            .filter(|switch| switch.time.abs_diff(time) < SAME_SWITCH_NS)
            .min_by_key(|switch| switch.time.abs_diff(time));
        let Some(same) = same.filter(|switch| switch.addresses.first() == ours.first()) else {
            continue;
        };
        if same.is_whole {
            assert_eq!(ours, same.addresses, "{}", sample.json);
            assert!(sample.is_complete(), "{}", sample.json);
            compared += 1;
        } else {
            let mut both_have = ours.iter().zip(&same.addresses);
            assert!(both_have.all(|(ours, theirs)| ours == theirs), "{}", sample.json);
        }
    }
    assert!(compared >= LEAST_COMPARED, "only {compared} stacks could be compared");
    println!("{compared} of {} stacks were compared", samples.matching(is_of_program).len());
}

fn is_of_program(sample: &Sample) -> bool {
    ["cc1", "xz", "perl", "bash"].contains(&&*sample.comm)
}

fn addresses(sample: &Sample) -> Vec<u64> {
    let frames = sample.json["frames"].as_array().unwrap().iter();
    let of_user = frames.filter(|frame| frame["kind"] != "kernel");
    of_user.map(|frame| frame["ip"].as_u64().unwrap()).collect()
}

/// By thread.
fn unwind_perfs_copies(scratch: &Scratch) -> HashMap<i64, Vec<Expected>> {
    let PerfFileReader { mut perf_file, mut record_iter } =
        PerfFileReader::parse_file(File::open(scratch.path("stock.data")).unwrap()).unwrap();
    let (mut processes, mut switches) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
    let mut files = Files::default();
    while let Some(record) = record_iter.next_record(&mut perf_file).unwrap() {
        let PerfFileRecord::EventRecord { record, .. } = record else { continue };
        match record.parse().unwrap() {
            EventRecord::Comm(comm) if comm.is_execve => {
                drop(processes.insert(comm.pid, Process::default()))
            }
            EventRecord::Mmap2(mapping) => {
                processes.entry(mapping.pid).or_default().add(&mapping, &mut files);
            }
            EventRecord::Sample(sample) => {
                let switch = processes
                    .get_mut(&sample.pid.unwrap())
                    .and_then(|process| process.unwind(&sample));
                switches.entry(sample.tid.unwrap().into()).or_default().extend(switch);
            }
            _ => {}
        }
    }
    switches
}

type Files = HashMap<String, &'static [u8]>;

#[derive(Default)]
struct Process {
    unwinder: UnwinderX86_64<&'static [u8]>,
    cache: CacheX86_64,
    files: Vec<Loaded>,
}

struct Loaded {
    addresses: Range<u64>,
    bias: u64,
    file: object::File<'static>,
}

impl Loaded {
    fn is_start(&self, address: u64) -> bool {
        address.wrapping_sub(self.bias + self.file.entry()) < 64
    }

    /// framehop guesses where there is no table, and where one needs more than rsp and rbp.
    fn is_certain(&self, address: u64) -> Option<bool> {
        let address = address - self.bias;
        let section = |name| {
            self.file
                .section_by_name(name)
                .and_then(|found| Some((found.address(), found.data().ok()?)))
        };
        let ((frames_at, frames), (index_at, index)) =
            (section(".eh_frame")?, section(".eh_frame_hdr")?);
        let bases = BaseAddresses::default().set_eh_frame(frames_at).set_eh_frame_hdr(index_at);
        let index = EhFrameHdr::new(index, LittleEndian).parse(&bases, 8).ok()?;
        let (frames, mut context) = (EhFrame::new(frames, LittleEndian), UnwindContext::new());
        let row = index.table()?.unwind_info_for_address(
            &frames,
            &bases,
            &mut context,
            address,
            EhFrame::cie_from_offset,
        );
        Some(match row.ok()?.cfa() {
            CfaRule::RegisterAndOffset { register, .. } => {
                [X86_64::RSP, X86_64::RBP].contains(register)
            }
            CfaRule::Expression(_) => section(".plt")
                .is_some_and(|(at, stubs)| address.wrapping_sub(at) < stubs.len() as u64),
        })
    }
}

impl Process {
    fn add(&mut self, mapping: &Mmap2Record<'_>, files: &mut Files) {
        let path = String::from_utf8_lossy(&mapping.path.as_slice()).into_owned();
        let bytes = *files
            .entry(path.clone())
            .or_insert_with(|| fs::read(&path).unwrap_or_default().leak());
        let Ok(file) = object::File::parse(bytes) else { return };
        let Some(segment) =
            file.segments().find(|segment| segment.file_range().0 == mapping.page_offset)
        else {
            return;
        };
        let bias = mapping.address.wrapping_sub(segment.address());
        let section = |name| {
            let section = file.section_by_name(name)?;
            Some((section.address()..section.address() + section.size(), section.data().ok()?))
        };
        let (eh_frame_svma, eh_frame) = section(".eh_frame").unzip();
        let (eh_frame_hdr_svma, eh_frame_hdr) = section(".eh_frame_hdr").unzip();
        let sections = ExplicitModuleSectionInfo {
            eh_frame_svma,
            eh_frame,
            eh_frame_hdr_svma,
            eh_frame_hdr,
            ..Default::default()
        };
        let addresses = mapping.address..mapping.address + mapping.length;
        self.unwinder.add_module(Module::new(path, addresses.clone(), bias, sections));
        self.files.push(Loaded { addresses, bias, file });
    }

    fn unwind(&mut self, sample: &SampleRecord<'_>) -> Option<Expected> {
        let register = |number| sample.user_regs.as_ref()?.get(number);
        let (ip, sp) = (register(PERF_REG_X86_IP)?, register(PERF_REG_X86_SP)?);
        let (stack, used) = sample.user_stack?;
        let stack = stack.as_slice();
        let mut read = |address: u64| {
            let word = stack[..used as usize]
                .get(address.wrapping_sub(sp) as usize..)
                .and_then(<[u8]>::first_chunk);
            word.map(|word| u64::from_le_bytes(*word)).ok_or(())
        };
        let registers = UnwindRegsX86_64::new(ip, sp, register(PERF_REG_X86_BP)?);
        let mut frames = self.unwinder.iter_frames(ip, registers, &mut self.cache, &mut read);
        let mut addresses: Vec<_> =
            std::iter::from_fn(|| Some(frames.next().ok()??.address())).collect();
        let file_at = |address| self.files.iter().rfind(|file| file.addresses.contains(&address));
        let (&last, inner) = addresses.split_last()?;
        let mut places =
            inner.iter().enumerate().map(|(depth, address)| address - u64::from(depth > 0));
        let first_guess = places
            .position(|place| file_at(place).and_then(|file| file.is_certain(place)) != Some(true));
        let is_whole = file_at(last)?.is_start(last) && first_guess.is_none();
        // A guess, as in the loader's lazy binding, can skip a caller that we rightly have.
        addresses.truncate(first_guess.map_or(usize::MAX, |depth| depth + 1));
        Some(Expected { time: sample.timestamp?, addresses, is_whole })
    }
}

//! Names of kernel frames.

use perfns_tests::{Frame, Mount, Samples, assert_contains};

use crate::machine::{GENTLY, KPTR_RESTRICT, Machine};

#[test]
#[ignore = "needs a guest"]
fn hidden_kernel_addresses_leave_only_kernel_frames_unnamed() {
    let machine = Machine::take();
    machine.set(KPTR_RESTRICT, 2);
    machine.burner("app", "inner");
    let script = "./app 600; dd if=/dev/zero of=/dev/null bs=1M count=100";
    let samples = machine.record(&format!("{GENTLY} -g"), script).samples();
    samples.assert_chain("inner", &["main"]);
    let frames = kernel_frames(&samples);
    assert!(!frames.is_empty(), "no sample has a kernel frame");
    for frame in frames {
        assert_eq!((frame.name(), frame.reason.as_deref()), ("[unknown]", Some("kernel_hidden")));
    }
}

#[test]
#[ignore = "needs a guest"]
fn a_modules_function_is_named() {
    let machine = Machine::take();
    machine.sh("mkdir top base; truncate -s 100M base/file");
    let _overlay = Mount::new(&machine, "-t overlay -o lowerdir=top:base overlay", "merged");
    let samples = machine.record(&format!("{GENTLY} -g"), "cat merged/file > /dev/null").samples();
    let frames = kernel_frames(&samples);
    let read = frames.iter().find(|frame| frame.name() == "ovl_read_iter");
    assert_contains(&read.expect("no frame is ovl_read_iter").file, "overlay");
}

#[test]
#[ignore = "needs a guest"]
fn a_module_that_is_loaded_during_the_recording_is_named() {
    let machine = Machine::take();
    machine
        .sh("mkdir tree; truncate -s 30M tree/file; mksquashfs tree image -quiet -no-progress; mkdir mounted");
    assert!(!machine.sh("cat /proc/modules").contains("squashfs"), "squashfs is loaded already");
    let script =
        "unshare -m sh -ec 'mount -t squashfs image mounted; cat mounted/file > /dev/null'";
    let samples = machine.record(&format!("{GENTLY} -g"), script).samples();
    let frames = kernel_frames(&samples);
    let in_module: Vec<_> = frames.iter().filter(|frame| frame.file.contains("squashfs")).collect();
    assert!(
        in_module.iter().any(|frame| frame.name().starts_with("squashfs_read")),
        "no frame is a read of squashfs: {in_module:?}"
    );
}

#[test]
#[ignore = "needs a guest"]
fn a_module_in_anothers_place_has_its_own_names() {
    let machine = Machine::take();
    machine.sh("cp /bin/dd to-zram; cp /bin/dd to-brd; /modprobe zram; echo 64M > /sys/block/zram0/disksize");
    // Reading the recording is sampled too. With whole stacks, an emulated CPU would never catch up.
    let recorder = machine.start("-a --call-graph fp");
    let frames_of = |samples: &Samples, module: &str| -> Vec<Frame> {
        let samples = samples.matching(|sample| sample.comm == format!("to-{module}"));
        kernel_frames(&samples).into_iter().cloned().collect()
    };
    let use_until_named = |module: &str, device: &str| {
        recorder.wait_until("the module's names", || {
            machine.sh(&format!(
                "./to-{module} if=/dev/zero of=/dev/{device} bs=1M count=32 oflag=direct"
            ));
            let frames = frames_of(&machine.recording().samples_so_far(), module);
            frames.iter().any(|frame| frame.name().starts_with(&format!("{module}_")))
        });
    };
    use_until_named("zram", "zram0");
    machine.sh(
        "echo 1 > /sys/block/zram0/reset; /modprobe -r zram; /modprobe brd rd_nr=1 rd_size=65536",
    );
    use_until_named("brd", "ram0");
    machine.sh("/modprobe -r brd");

    let samples = machine.stop(recorder).samples();
    for (own, other) in [("zram", "[brd]"), ("brd", "[zram]")] {
        assert_eq!(
            frames_of(&samples, own).iter().find(|frame| frame.file == other).map(Frame::name),
            None
        );
    }
}

fn kernel_frames(samples: &Samples) -> Vec<&Frame> {
    let frames = samples.iter().flat_map(|sample| &sample.frames);
    frames.filter(|frame| frame.kind == "kernel").collect()
}

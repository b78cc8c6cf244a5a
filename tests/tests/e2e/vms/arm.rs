//! The runtimes of Debian 12 and 13 on aarch64. The guest for that processor runs these.

use perfns_tests::{Fixture, Sample, Scratch};

use super::{java, javascript};

/// An emulated CPU needs long to compile each shape, and cannot take many samples.
const FLAGS: &str = "-g -F 250";
const MILLISECONDS: u32 = 1500;
const SHAPES: &str = "plain hurry allocate compress deoptimise deep upcall";

/// Runs a command under the root of Debian 13, after `add_image`.
const ENTER: &str = "unshare --mount sh -e enter";

fn add_image(scratch: &Scratch) {
    let image = std::env::var("PERFNS_IMAGE").expect("use `cargo xtask vm --kind arm`");
    let script = format!(
        r#"mount --bind . '{image}/job'
        for folder in /dev /proc; do mount --rbind $folder '{image}'$folder; done
        exec unshare --root '{image}' --wd /job "$@""#
    );
    scratch.write("enter", &script);
}

#[test]
#[ignore = "needs the guest for aarch64"]
fn each_jdk_has_its_methods_and_lines() {
    let scratch = java::with_shapes();
    add_image(&scratch);
    let of_image = |version| format!("{ENTER} /usr/lib/jvm/java-{version}-openjdk-arm64/bin/java");
    for java in ["java".into(), of_image(21), of_image(25)] {
        let command = format!("{java} {} Shapes {MILLISECONDS} warm {SHAPES}", java::QUIET);
        java::SOURCE.assert_true_stacks(&scratch.record(FLAGS, &command).samples(), SHAPES);
    }
}

#[test]
#[ignore = "needs the guest for aarch64"]
fn node_has_its_functions_and_lines() {
    let (scratch, shapes) = (javascript::with_shapes(), format!("{SHAPES} search async"));
    add_image(&scratch);
    let command = format!("{ENTER} node shapes.js {MILLISECONDS} warm {shapes}");
    javascript::SOURCE.assert_true_stacks(&scratch.record(FLAGS, &command).samples(), &shapes);
}

#[test]
#[ignore = "needs the guest for aarch64"]
fn go_has_its_callers_on_the_threads_own_stack() {
    let scratch = Scratch::new();
    scratch.install("app", &Fixture::new("CGO_ENABLED=0 go build", "grow.go"));
    let samples = scratch.record(FLAGS, "./app").samples();
    let growing = samples.matching(|sample| sample.stack().contains(&"runtime.copystack"));
    growing.assert_share(80, "it is whole", Sample::is_complete);
    growing.matching(Sample::is_complete).assert_all("it began in the goroutine", |sample| {
        sample.stack().ends_with(&["main.deep", "main.main.func1", "runtime.goexit.abi0"])
    });
}

#[test]
#[ignore = "needs the guest for aarch64"]
fn ruby_with_yjit_and_php_have_their_own_backtraces() {
    let image = std::env::var("PERFNS_IMAGE").expect("use `cargo xtask vm --kind arm`");
    let mounts =
        format!("for folder in /dev /proc /tmp; do mount --rbind $folder {image}$folder; done");
    let enter = format!("{mounts}; unshare --root {image} --wd /tmp");
    crate::backtraces::ruby::assert_reads_each_shape(&format!("{enter} ruby --yjit"));
    crate::backtraces::php::assert_reads_each_shape(&format!("{enter} php"));
}

//! Go's pprof labels, and OpenTelemetry's thread context.

use perfns_tests::{Fixture, Run, Sample, Scratch, assert_contains};
use serde_json::{Value, json};

use crate::outputs_report::read_json;

/// The samples from the first that has labels on. Before that, the program had yet to be described.
fn once_described(scratch: &Scratch) -> Vec<Sample> {
    let has_none =
        |sample: &&Sample| sample.json["labels"].is_null() && sample.json["trace_id"].is_null();
    let all = scratch.recording().samples();
    let running = all.iter().filter(|sample| sample.json["event"] == "cpu-clock");
    running.skip_while(has_none).cloned().collect()
}

#[track_caller]
fn assert_all_have(samples: &[Sample], function: &str, field: &str, expected: &Value) {
    let own = Vec::from_iter(samples.iter().filter(|sample| sample.stack().contains(&function)));
    assert!(own.len() >= 10, "{function} has {} samples", own.len());
    own.iter().for_each(|sample| assert_eq!(&sample.json[field], expected, "{function}"));
}

/// `go` is the compiler's command, up to the output's name.
pub fn go_has_its_labels(go: &str) {
    let scratch = Scratch::new();
    scratch.write("tenants.go", include_str!("../../workloads/tenants.go"));
    scratch.sh(&format!("{go} -o app tenants.go"));
    let recording = scratch.record("--off-cpu -F 499", "exec ./app 2s");
    let samples = once_described(&scratch);
    assert_all_have(
        &samples,
        "main.forAcme",
        "labels",
        &json!({ "tenant": "acme", "route": "/cart" }),
    );
    assert_all_have(
        &samples,
        "main.forGlobex",
        "labels",
        &json!({ "tenant": "globex", "note": "x".repeat(128) + "…" }),
    );
    assert_all_have(&samples, "main.forNobody", "labels", &Value::Null);
    for (flags, function) in [
        ("-e task-wait --label tenant=parked", "main.parked"),
        ("-e offcpu-time --label tenant=asl*", "main.inTheKernel"),
    ] {
        let folded = recording.read(&format!("export -f folded -o - {flags}"));
        assert!(
            !folded.is_empty() && folded.lines().all(|stack| stack.contains("runtime/pprof.Do")),
            "{folded}"
        );
        assert_contains(&folded, function);
    }
}

#[test]
fn go_has_its_labels_in_samples_waits_and_tasks() {
    go_has_its_labels("CGO_ENABLED=0 go build -ldflags='-s -w'");
}

#[test]
fn go_has_its_labels_when_a_c_linker_has_made_it_position_independent() {
    go_has_its_labels("go build -buildmode=pie -ldflags=-linkmode=external");
}

#[test]
fn readers_group_by_labels_and_a_dump_has_them() {
    let scratch = Scratch::new();
    scratch.write("tenants.go", include_str!("../../workloads/tenants.go"));
    scratch.sh("go build -o app tenants.go");
    let recording = scratch.record("-g -F 499", "exec ./app 1s");
    let report = read_json(
        &recording,
        "report --json --no-children --sort label:tenant,sym --label route=/cart",
    );
    let row = &report["events"][0]["rows"][0];
    assert_eq!([&row["label:tenant"], &row["symbol"]], ["acme", "main.forAcme"]);

    recording.read("export -o out.pprof --inline");
    let top = scratch.sh("go tool pprof -top -tagfocus=tenant=globex out.pprof");
    assert!(top.contains("main.forGlobex") && !top.contains("main.forAcme"), "{top}");
    assert_contains(&scratch.sh("go tool pprof -raw out.pprof | grep main.forAcme"), " s=16");
    recording.read("export -o out.html");
    assert_eq!(
        scratch.explore_page("out.html", "click('labels', 'tenant=globex'); return top()"),
        "main.forGlobex"
    );

    let app = scratch.shell("exec ./app 1h").start();
    let dump = || scratch.perfns(&format!("dump -p {}", app.pid())).succeed();
    app.wait_until("the labels", || {
        ["tenant=parked", "tenant=asleep"].iter().all(|it| dump().contains(it))
    });
}

#[test]
fn a_thread_context_is_found_however_its_variable_is_linked() {
    let scratch = Scratch::new();
    scratch.write("context.c", include_str!("../../workloads/context.c"));
    let library = "-shared -fPIC -o ./library.so";
    let descriptors = if cfg!(target_arch = "x86_64") { "-mtls-dialect=gnu2" } else { "" };
    let builds = [
        ("gcc", "-rdynamic -o app".into()),
        ("gcc", format!("{library} {descriptors}")),
        ("gcc", format!("{library} {descriptors} -DBALLAST=100000")),
        ("gcc", format!("{library} -ftls-model=initial-exec")),
        ("gcc", library.into()),
        ("musl-gcc", library.into()),
    ];
    for (compiler, flags) in builds {
        scratch
            .sh(&format!("{compiler} -DLOADER -o app context.c; {compiler} -O1 {flags} context.c"));
        scratch.record("-g -F 999", "exec ./app ./library.so");
        let samples = once_described(&scratch);
        println!("{compiler} {flags}");
        assert_all_have(&samples, "in_trace", "trace_id", &json!(format!("ab{:030x}", 1)));
        assert_all_have(&samples, "in_trace", "span_id", &json!(format!("{:016x}", 2)));
        assert_all_have(&samples, "being_changed", "trace_id", &Value::Null);
    }
}

#[test]
fn a_trace_of_ddtrace_has_what_it_ran_and_what_it_waited_for() {
    let scratch = Scratch::new();
    let install =
        r#"install() { /usr/bin/python3 -m pip install --quiet --target "$2" "$3"; }; install"#;
    let packages = Fixture::new(install, "ddtrace==4.16.1").build();
    scratch.write("traced.py", include_str!("../../workloads/traced.py"));
    // It has no network, so its telemetry and its spans go nowhere.
    let quiet = "DD_INSTRUMENTATION_TELEMETRY_ENABLED=0 DD_REMOTE_CONFIGURATION_ENABLED=0 DD_CRASHTRACKING_ENABLED=0";
    let run = format!(
        "PYTHONPATH={} {quiet} unshare --net /usr/bin/python3 traced.py > ids",
        packages.display()
    );
    let recording = scratch.record("--off-cpu -F 499", &run);
    let (ids, samples) = (scratch.sh("cat ids"), once_described(&scratch));
    let [quick, _, slow, span] = Vec::from_iter(ids.split_whitespace())[..] else {
        panic!("{ids}")
    };
    assert_all_have(&samples, "quick", "trace_id", &json!(quick));
    assert_all_have(&samples, "slow", "span_id", &json!(span));
    assert_all_have(&samples, "slow", "labels", &json!({ "datadog.local_root_span_id": span }));
    assert_all_have(&samples, "untraced", "trace_id", &Value::Null);
    let folded = recording.read(&format!("export -f folded -o - -e wall --trace {slow}"));
    assert!(
        folded.contains(";slow_[j];burn")
            && folded.contains("[sleep]")
            && !folded.contains("quick"),
        "{folded}"
    );
}

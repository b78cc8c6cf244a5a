//! Ruby's methods, blocks and lines.

use perfns_tests::Scratch;

use super::{Program, Shape, assert_no_stale_name};

const USUAL: &[&str] = &["Shop::Priced#price", "Shop::Cart#total", "Shop::Cart.open"];
const SHAPES: &[Shape] = &[
    ("plain", USUAL),
    (
        "thread",
        &["Shop::Priced#price", "Shop::Cart#total", "Shop::Cart.open", "block in Object#run"],
    ),
    ("fiber", USUAL),
    ("fork", USUAL),
    ("compacted", USUAL),
    ("deep", &["Shop::Priced#price", "Shop::Cart#total", "Shop::Cart#deep"]),
    ("defined", &["Shop::Priced#price", "Shop::Cart#total", "Shop::Cart#defined"]),
    ("long", &["Shop::Priced#price", "Shop::Cart#total", "Shop::Cart#long"]),
    (
        "sorted",
        &[
            "Shop::Priced#price",
            "Shop::Cart#total",
            "block in Shop::Cart#sorted",
            "Array#each",
            "Enumerable#sort_by",
            "Shop::Cart#sorted",
        ],
    ),
];

fn program(ruby: &str) -> Program {
    let scratch = Scratch::new();
    scratch.write("job/shapes.rb", include_str!("../../../workloads/shapes.rb"));
    Program { scratch, file: "shapes.rb", burn: "Work.burn", command: format!("{ruby} shapes.rb") }
}

#[track_caller]
pub fn assert_reads_each_shape(ruby: &str) {
    program(ruby).assert_has_shapes(SHAPES);
}

/// The library is stripped first, so that nothing but its exports and its code tell where things are.
#[track_caller]
pub fn assert_reads_a_stripped_copy_with_yjit(prefix: &str) {
    let ruby = format!("LD_LIBRARY_PATH={prefix}/lib LD_PRELOAD=./libruby.so {prefix}/bin/ruby");
    let program = program(&format!("{ruby} --yjit --yjit-call-threshold=1"));
    program.scratch.sh(&format!("strip -o job/libruby.so {prefix}/lib/libruby.so"));
    program.assert_has_shapes(SHAPES);
}

#[track_caller]
pub fn assert_has_waits(ruby: &str) {
    program(ruby).assert_has_waits("waits gil", &["lock", "condition", "timer", "gil"]);
}

#[test]
fn each_shape_has_rubys_own_backtrace() {
    assert_reads_each_shape("ruby");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn stacks_go_on_through_generated_code_and_past_another_allocators_variables() {
    assert_reads_each_shape("LD_PRELOAD=libjemalloc.so.2 ruby --yjit --yjit-call-threshold=1");
}

#[test]
fn waits_have_their_kinds() {
    assert_has_waits("ruby");
}

#[test]
fn a_freed_method_lends_no_name() {
    assert_no_stale_name(&program("ruby").record("-g", 200, "reuse"), 30);
}

//! Runtimes that Debian lacks. `cargo xtask test` installs them and runs these if it has micromamba.

use perfns_tests::{Fixture, Scratch};

#[test]
#[ignore = "needs conda-forge"]
fn a_stripped_position_independent_program_of_a_new_go_is_named_with_each_linker() {
    let go =
        format!("CC=gcc CGO_ENABLED=1 GOTOOLCHAIN=local {}/bin/go build -buildmode=pie", prefix());
    for linker in ["lld", "bfd"] {
        let scratch = Scratch::new();
        let flags = format!("-ldflags='-s -w -linkmode=external -extldflags=-fuse-ld={linker}'");
        scratch.install("app", &Fixture::new(&go, "hot.go").flags(&flags));
        let samples = scratch.record("", "./app 150").samples();
        samples
            .of("go")
            .assert_share(80, "main.hot runs", |sample| sample.leaf().name() == "main.hot");
    }
}

#[test]
#[ignore = "needs conda-forge"]
fn c_that_a_new_go_calls_has_its_go_callers() {
    let go = format!("CC=gcc CGO_ENABLED=1 GOTOOLCHAIN=local {}/bin/go build", prefix());
    crate::whole_stacks::assert_cgo_is_whole(&go);
}

#[test]
#[ignore = "needs conda-forge"]
fn a_stripped_program_of_a_new_go_has_lines_and_inlined_functions() {
    crate::lines::assert_go_has_lines(&format!("GOTOOLCHAIN=local {}/bin/go build", prefix()));
}

#[test]
#[ignore = "needs conda-forge"]
fn the_goroutines_and_the_heap_of_a_new_go_are_read() {
    let go = format!("GOTOOLCHAIN=local {}/bin/go build", prefix());
    crate::waits::tasks::assert_reads_go(&go);
    crate::memory_use::assert_reads_gos_heap(&go);
}

#[test]
#[ignore = "needs conda-forge"]
fn dotnet_has_its_own_backtraces() {
    crate::backtraces::dotnet::assert_reads_each_shape(&prefix());
}

#[test]
#[ignore = "needs conda-forge"]
fn dotnet_has_its_waits_and_no_stale_name() {
    crate::backtraces::dotnet::assert_has_waits_and_no_stale_name(&prefix());
}

mod python {
    use crate::python::{
        assert_calls_gain_no_caller, assert_has_callers_in_container, assert_is_not_guessed,
        assert_reads_each_shape, captured, outputs,
    };

    fn program(version: &str) -> String {
        format!("{}-python-{version}/bin/python3", super::prefix())
    }

    macro_rules! versions {
        ($($test:ident: $version:literal, $collector:literal;)*) => {$(
            #[test]
            #[ignore = "needs conda-forge"]
            fn $test() {
                captured::assert_has_its_layout(&program($version));
                assert_reads_each_shape(&program($version));
                assert_calls_gain_no_caller(&program($version));
                outputs::assert_hides_only_plumbing(&program($version), $collector);
                let has_tasks = !["3.9", "3.10"].contains(&$version);
                crate::waits::tasks::assert_reads_python(&program($version), has_tasks);
            }
        )*};
    }

    versions! {
        version_3_9_is_read: "3.9", "collect";
        version_3_10_is_read: "3.10", "gc_collect_main";
        version_3_12_is_read: "3.12", "gc_collect_main";
        version_3_13_is_read: "3.13", "gc_collect_main";
        version_3_14_is_read: "3.14", "gc_collect_main";
        version_3_15_is_read: "3.15", "gc_collect_main";
        free_threaded_3_15_is_read: "3.15t", "gc_collect_main";
        free_threaded_3_13_is_read: "3.13t", "gc_collect_main";
        free_threaded_3_14_is_read: "3.14t", "gc_collect_main";
    }

    #[test]
    #[ignore = "needs conda-forge"]
    fn generated_code_hides_no_function() {
        for start in ["PYTHON_JIT=1", "PYTHONPERFSUPPORT=1"] {
            assert_has_callers_in_container(&format!("{start} {}", program("3.14")));
        }
    }

    #[test]
    #[ignore = "needs conda-forge"]
    fn a_program_that_nuitka_has_compiled_has_its_functions() {
        let scratch = perfns_tests::Scratch::new();
        let source = "def crunch():\n    total = 0\n    for step in range(20000): total += step % 7\n\
            def serve():\n    for _ in range(1500): crunch()\nserve()\n";
        scratch.write("shop.py", source);
        let python = format!("{}-nuitka/bin/python3", super::prefix());
        scratch.sh(&format!(
            "CC=gcc {python} -m nuitka shop.py --quiet --lto=no --static-libpython=no"
        ));
        scratch.record("-g -F 499", "./shop.bin").samples().assert_share(
            80,
            "it has them",
            |sample| sample.stack().ends_with(&["crunch", "serve", "<module>"]),
        );
    }

    /// Its frames are so like those of 3.9 that the sample program reads them.
    #[test]
    #[ignore = "needs conda-forge"]
    fn version_3_8_gets_a_reason() {
        assert_is_not_guessed(&program("3.8"), "3.8");
    }
}

mod vms {
    use crate::backtraces::{dotnet, php, ruby};
    use crate::vms::{java, javascript, source_maps};

    fn jvm(version: u32) -> String {
        format!("{}-openjdk-{version}/bin/java", super::prefix())
    }

    fn node(version: u32) -> String {
        format!("{}-nodejs-{version}/bin/node", super::prefix())
    }

    fn folder(package: &str, version: &str) -> String {
        format!("{}-{package}-{version}", super::prefix())
    }

    fn assert_reads_ruby(version: &str) {
        let folder = folder("ruby", version);
        ruby::assert_reads_each_shape(&format!("{folder}/bin/ruby"));
        ruby::assert_has_waits(&format!("{folder}/bin/ruby"));
        // conda-forge builds YJIT from 3.3 on.
        if version != "3.2" {
            ruby::assert_reads_a_stripped_copy_with_yjit(&folder);
        }
    }

    macro_rules! tests {
        ($($test:ident: $body:expr;)*) => {$(
            #[test]
            #[ignore = "needs conda-forge"]
            fn $test() {
                $body
            }
        )*};
    }

    tests! {
        jdk_11_is_read: java::assert_reads_each_shape(&jvm(11));
        jdk_8_has_its_locks_and_thread_names: crate::waits::locks::assert_reads_javas_locks(&jvm(8));
        jdk_25_has_its_locks_and_thread_names: crate::waits::locks::assert_reads_javas_locks(&jvm(25));
        jdk_21_is_read: java::assert_reads_each_shape(&jvm(21));
        jdk_25_is_read: java::assert_reads_each_shape(&jvm(25));
        jdk_25_is_read_with_each_collector: java::assert_reads_with_each_collector(&jvm(25));
        virtual_threads_of_jdk_21_are_whole: java::assert_reads_virtual_threads(&jvm(21), &["", "-XX:+UseZGC"]);
        virtual_threads_of_jdk_25_are_whole: java::assert_reads_virtual_threads(&jvm(25), &["", "-XX:+UseZGC", "-XX:+UseCompactObjectHeaders", "-XX:+UseZGC -XX:+UseCompactObjectHeaders"]);
        virtual_threads_of_jdk_21_keep_their_own_callers: java::assert_keeps_virtual_threads_apart(&jvm(21));
        virtual_threads_of_jdk_25_keep_their_own_callers: java::assert_keeps_virtual_threads_apart(&jvm(25));
        jdk_25_is_named_while_its_class_archive_is_unmapped: java::assert_reads_unmapped_names(&jvm(25));
        jdk_8_is_read: java::assert_reads_a_plain_program(&jvm(8));
        kotlins_inline_functions_have_their_lines: java::assert_gives_kotlins_inline_functions_their_lines(&format!("{}-kotlin/libexec/kotlin/bin/kotlinc", super::prefix()));
        node_20_is_read: javascript::assert_reads_each_shape(&node(20));
        node_22_is_read: javascript::assert_reads_each_shape(&node(22));
        node_24_is_read: javascript::assert_reads_each_shape(&format!("{} --no-maglev", node(24)));
        node_24_is_read_with_maglev: javascript::assert_names_maglevs_functions(&node(24));
        node_26_is_read: javascript::assert_reads_each_shape(&format!("{} --no-maglev", node(26)));
        node_26_is_read_with_maglev: javascript::assert_names_maglevs_functions(&node(26));
        node_20_has_webassemblys_names: javascript::assert_names_webassembly(&node(20));
        node_22_has_webassemblys_names: javascript::assert_names_webassembly(&node(22));
        node_24_has_webassemblys_names: javascript::assert_names_webassembly(&node(24));
        node_26_has_webassemblys_names: javascript::assert_names_webassembly(&node(26));
        node_22_has_source_maps_applied: source_maps::assert_are_applied(&node(22), &format!("{}/bin/esbuild", super::prefix()));
        node_22_is_read_in_each_tier: javascript::assert_reads_each_tier(&node(22));
        node_22_is_read_when_it_copies_its_builtins: javascript::assert_reads_copied_builtins(&node(22));
        node_22_gives_no_stale_name: javascript::assert_gives_no_stale_name(&node(22));
        node_22_outlasts_its_container: javascript::assert_outlasts_its_container(&node(22));
        node_22_has_its_functions_in_waits: javascript::assert_reads_waits(&node(22));
        node_22_shows_no_plumbing: javascript::assert_hides_only_plumbing(&node(22));
        node_22_names_scripts_without_their_source: javascript::assert_names_scripts_without_their_source(&node(22));
        node_22_tells_anonymous_functions_apart: crate::homonyms::assert_tells_anonymous_functions_apart(&node(22));
        ruby_3_2_is_read: assert_reads_ruby("3.2");
        ruby_3_3_is_read: assert_reads_ruby("3.3");
        ruby_3_4_is_read: assert_reads_ruby("3.4");
        ruby_4_0_is_read: assert_reads_ruby("4.0");
        php_8_1_is_read: php::assert_reads_each_shape(&format!("{}/bin/php", folder("php", "8.1")));
        php_8_5_is_read: php::assert_reads_each_shape(&format!("{}/bin/php", folder("php", "8.5")));
        php_8_5_is_read_with_its_jit: php::assert_reads_each_shape(&format!("{}/bin/php {}", folder("php", "8.5"), php::WITH_JIT));
        dotnet_8_is_whole_with_a_perf_map: dotnet::assert_is_whole_with_a_perf_map(&super::prefix(), &folder("dotnet-runtime", "8"));
        dotnet_9_is_whole_with_a_perf_map: dotnet::assert_is_whole_with_a_perf_map(&super::prefix(), &folder("dotnet-runtime", "9"));
        node_18_keeps_its_perf_map: javascript::assert_is_not_guessed(&node(18));
    }
}

fn prefix() -> String {
    std::env::var("PERFNS_CONDA").expect("this test needs PERFNS_CONDA: use `cargo xtask test`")
}

#[test]
#[ignore = "needs conda-forge"]
fn a_new_go_has_its_labels() {
    crate::labels::go_has_its_labels(&format!(
        "GOTOOLCHAIN=local {}/bin/go build -ldflags=-s",
        prefix()
    ));
}

//! PHP's functions, closures and lines.

use perfns_tests::Scratch;

use super::{Program, assert_no_stale_name};

pub const WITH_JIT: &str = "-d opcache.enable_cli=1 -d opcache.file_update_protection=0 -d opcache.jit=tracing -d opcache.jit_buffer_size=32M";
const TOTAL: &str = r"Shop\Cart::total";
const OPEN: &str = r"Shop\Cart::open";

fn program(php: &str) -> Program {
    let scratch = Scratch::new();
    scratch.write("job/shapes.php", include_str!("../../../workloads/shapes.php"));
    Program {
        scratch,
        file: "shapes.php",
        burn: r"Shop\burn",
        command: format!("{php} shapes.php"),
    }
}

#[track_caller]
pub fn assert_reads_each_shape(php: &str) {
    program(php).assert_has_shapes(&[
        ("plain", &[TOTAL, OPEN, "{main}"]),
        ("regex", &[TOTAL, OPEN]),
        ("mapped", &[TOTAL]),
        ("fiber", &[TOTAL]),
        ("deep", &[TOTAL, r"Shop\Cart::deep"]),
        (
            "generator",
            &[
                TOTAL,
                r"Shop\Cart::inner",
                r"Shop\Cart::middle",
                r"Shop\Cart::outer",
                "Generator::current",
                OPEN,
            ],
        ),
    ]);
}

#[test]
fn each_shape_has_phps_own_backtrace() {
    assert_reads_each_shape("php");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn stacks_go_on_through_generated_code() {
    assert_reads_each_shape(&format!("php {WITH_JIT}"));
}

#[test]
fn a_wait_has_its_kind() {
    program("php").assert_has_waits("waits", &["timer"]);
}

/// One worker serves them all, so each script's code takes the place of the last one's.
#[test]
fn a_requests_code_lends_no_name_to_the_next_under_fpm() {
    let scratch = program("php").scratch;
    for index in 10..60 {
        let burn = format!("Shop\\burn('reuse{index}', 15)");
        let text = format!(
            "<?php require 'job/shapes.php'; function reuse{index}() {{ {burn}; }} reuse{index}();"
        );
        scratch.write(&format!("{index}.php"), text);
    }
    let socket = scratch.path("socket");
    let pool = "pm = static\npm.max_children = 1\nprocess.dumpable = yes";
    scratch.write(
        "fpm.conf",
        format!("error_log = log\n[pool]\nlisten = {}\n{pool}\n", socket.display()),
    );
    let script = r#"/usr/sbin/php-fpm8* -n -R -F -p "$PWD" -y fpm.conf & server=$!
        until grep -qs 'ready to handle' log; do kill -0 $server; done
        for script in "$PWD"/??.php; do
            SCRIPT_FILENAME=$script REQUEST_METHOD=GET cgi-fcgi -bind -connect socket >/dev/null
        done
        kill $server"#;
    assert_no_stale_name(&scratch.record("-g -F 999", script).samples(), 30);
}

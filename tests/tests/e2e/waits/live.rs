//! `dump` and `top`.

use perfns_tests::{Cgroup, Run, Running, Scratch, assert_contains, binary, wait_for, wait_until};

use super::dump_when;
use super::tasks::start_python;
use crate::python::DEBIAN;

const DEADLOCK: &str = "import threading
a, b, both = threading.Lock(), threading.Lock(), threading.Barrier(2)
def transfer(first, second):
    with first:
        both.wait()
        second.acquire()
def spin():
    while True: pass
threading.Thread(target=transfer, args=(a, b), name='billing').start()
threading.Thread(target=transfer, args=(b, a), name='re\\033[2Jfunds').start()
spin()
";

#[test]
fn a_dump_groups_a_deadlock_and_has_the_thread_that_runs() {
    let scratch = Scratch::new();
    scratch.write("bank.py", DEADLOCK);
    let process = scratch.shell(&format!("exec {DEBIAN} bank.py")).start();
    let selection = format!("-p {}", process.pid());
    let dump = dump_when(&scratch, &selection, |dump| {
        let first = &dump["processes"][0]["stacks"][0];
        first["count"] == 2 && first["waits_for"] == "lock"
    });
    let stacks = dump["processes"][0]["stacks"].as_array().unwrap();
    assert_eq!(
        (stacks.len(), &stacks[1]["threads"][0]["name"]),
        (2, &"MainThread".into()),
        "{dump}"
    );
    assert!(stacks[0]["waited_ns"].as_u64() > Some(0) && stacks[1]["complete"] == true, "{dump}");

    let text = scratch.perfns(&format!("dump {selection}")).succeed();
    for part in
        ["2 threads (", " billing, ", "re\\x1b[2Jfunds): waiting for a lock", "bank.py:6", "spin"]
    {
        assert_contains(&text, part);
    }
    assert!(!text.contains("do_syscall") && !text.contains('\x1b'), "{text}");
    assert_contains(&scratch.perfns(&format!("dump --native {selection}")).succeed(), "futex");
}

#[test]
fn bad_use_names_its_fix() {
    let scratch = Scratch::new();
    let cgroup = Cgroup::new(&scratch);
    for (words, fix) in [
        ("dump".into(), "select with -p"),
        (format!("dump --cgroup {}", cgroup.name()), "has no threads"),
        (format!("top --cgroup {}", cgroup.name()), "top needs a terminal"),
    ] {
        let failed = scratch.perfns(&words).finish();
        assert!(!failed.status.success());
        assert_contains(&failed.stderr, fix);
    }
}

/// A terminal of its own, in which `top` runs between two looks at the terminal's settings.
struct Tmux<'a> {
    scratch: &'a Scratch,
    _server: Running,
}

impl<'a> Tmux<'a> {
    fn start(scratch: &'a Scratch, flags: &str) -> Self {
        let top = format!("sh -c 'echo $$ >pid; exec {} top {flags}'", binary().display());
        scratch.write(
            "inner",
            format!("stty -g >before; echo kept; {top}; stty -g >after; echo ended; read go"),
        );
        let server = scratch.shell("LC_ALL=C.UTF-8 exec tmux -S tmux -f /dev/null -D").start();
        server.wait_until("tmux", || {
            scratch.shell("tmux -N -S tmux show -s").finish().status.success()
        });
        let tmux = Self { scratch, _server: server };
        tmux.run("new-session -d -x 120 -y 30 sh inner");
        tmux
    }

    fn run(&self, words: &str) -> String {
        self.scratch.sh(&format!("LC_ALL=C.UTF-8 tmux -N -S tmux {words}"))
    }

    #[track_caller]
    fn press(&self, keys: &str, parts: &[&str]) -> String {
        self.run(&format!("send-keys {keys}"));
        let has_all = |screen: &String| parts.iter().all(|part| screen.contains(part));
        wait_for(&format!("{parts:?}"), || Some(self.run("capture-pane -p")).filter(has_all))
    }

    #[track_caller]
    fn assert_is_clean(&self) {
        wait_until("the end", || self.run("capture-pane -p").contains("ended"));
        assert_eq!(self.run("capture-pane -p").trim(), "kept\nended");
        assert_eq!(self.run("display -p '#{alternate_on} #{cursor_flag}'").trim(), "0 1");
        assert_eq!(self.scratch.read("before"), self.scratch.read("after"));
    }
}

#[test]
fn top_shows_what_runs_and_what_waits_and_leaves_the_terminal_clean() {
    let scratch = Scratch::new();
    let cgroup = Cgroup::new(&scratch);
    scratch.write("bank.py", DEADLOCK);
    let _busy = scratch.shell(&format!("{}; exec {DEBIAN} bank.py", cgroup.enter())).start();
    let _waiting = start_python(&scratch, &cgroup.enter(), DEBIAN, "3");
    let flags = format!("--cgroup {}", cgroup.name());

    let tmux = Tmux::start(&scratch, &flags);
    assert!(!tmux.press("", &["▾Cores", "[all]", "spin  (bank.py)"]).contains("transfer"));
    tmux.press("s", &["▾Blocked"]);
    let waits = tmux.press("Down w", &["transfer  (bank.py)", "timer, task", "idle threads"]);
    assert!(!waits.contains("in_timer"), "{waits}");
    tmux.press("i", &["in_timer"]);
    tmux.press("w c", &["← <module>"]);
    tmux.run("resize-window -x 20 -y 3");
    tmux.run("resize-window -x 120 -y 30");
    tmux.press("s", &["▾Total"]);
    tmux.run("send-keys q");
    tmux.assert_is_clean();
    drop(tmux);

    for ending in ["tmux -N -S tmux send-keys C-c", "kill -TERM $(cat pid)"] {
        let tmux = Tmux::start(&scratch, &flags);
        tmux.press("", &["q quit"]);
        scratch.sh(ending);
        tmux.assert_is_clean();
    }
}

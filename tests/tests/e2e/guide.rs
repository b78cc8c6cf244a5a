//! The manual says what the program does.

use perfns_tests::{Run, Scratch, assert_contains, binary};

#[test]
fn the_guides_commands_find_what_it_says() {
    let scratch = Scratch::new();
    scratch.write("orders.py", include_str!("../../workloads/orders.py"));
    let run = |command: &str| {
        let words = command
            .trim_start_matches("sudo ")
            .replace("perfns-user", &binary().display().to_string());
        scratch.shell(&words).finish()
    };
    let commands =
        include_str!("../../../docs/guide.md").lines().filter_map(|line| line.strip_prefix("$ "));
    let outcomes = Vec::from_iter(commands.map(|command| (command, run(command))));
    for (command, outcome) in &outcomes {
        assert_eq!(
            outcome.status.code(),
            Some(command.contains("--fail-above").into()),
            "{command}: {outcome:?}"
        );
    }
    let said: String = outcomes.iter().map(|(_, outcome)| &*outcome.stdout).collect();
    for finding in [
        "checksum  (orders.py)",
        "book  (orders.py), released by audit",
        "remember  (orders.py)",
        " in checksum ← ",
    ] {
        assert_contains(&said, finding);
    }
}

#[test]
fn each_reason_is_in_the_table() {
    let source = include_str!("../../../perfns-user/src/model/reason.rs");
    let is_key = |text: &&str| text.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    let keys = Vec::from_iter(source.split('"').skip(1).step_by(2).filter(is_key));
    assert!(keys.len() >= 30, "{keys:?}");
    keys.iter().for_each(|key| {
        assert_contains(include_str!("../../../docs/missing.md"), &format!("| `{key}` |"))
    });
}

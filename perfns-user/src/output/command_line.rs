//! Words for the commands that outputs suggest. People paste those into a root shell.

use std::path::Path;

use crate::model::Container;
use crate::profile::memory::Kill;
use crate::profile::names;
use crate::sys::Text;
use crate::sys::clock::{MILLISECOND, SECOND};
use crate::sys::time_text::exact_time;

pub const PROGRAM: &str = "perfns-user";

pub fn path(path: &Path) -> String {
    quoted(&Text::from(path).inert())
}

/// ` --container NAME`, by its id where `is_ambiguous`. Empty if no plain word selects it.
pub fn container_flag(container: Option<&Container>, is_ambiguous: bool) -> String {
    let Some(container) = container else { return format!(" --container {}", quoted(names::HOST)) };
    let is_plain = |word: &Text| {
        let bytes = word.as_bytes();
        bytes.first().is_some_and(u8::is_ascii_alphanumeric)
            && bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_.@:-".contains(byte))
    };
    let word = container
        .name
        .clone()
        .filter(|_| !is_ambiguous)
        .into_iter()
        .chain([container.short_id()])
        .find(is_plain);
    word.map(|word| format!(" --container {word}")).unwrap_or_default()
}

fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into()
}

/// The words of the command that shows the minutes before a kill, with what was resident at it.
pub fn before_kill(kill: &Kill, input: &Path) -> String {
    const MINUTES: i64 = 5 * 60 * SECOND as i64;
    // The time is written in milliseconds, and the kill itself must lie before it.
    let until = kill.wall_time.saturating_add(MILLISECOND as i64);
    let [since, until] = [kill.wall_time.saturating_sub(MINUTES), until].map(exact_time);
    let container = kill.container().map(|it| container_flag(Some(it), false)).unwrap_or_default();
    format!("report -i {}{container} --since {since} --until {until}", path(input))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_a_shell_would_run_is_left_out() {
        let named = |name: &str| Container {
            id: "c1".into(),
            name: Some(name.into()),
            ..Container::default()
        };
        assert_eq!(container_flag(Some(&named("web-1")), false), " --container web-1");
        for name in ["$(reboot)", "a;b", "--all", "a b"] {
            assert_eq!(container_flag(Some(&named(name)), false), " --container c1");
        }
        assert_eq!(path(Path::new("my data")), "'my data'");
    }
}

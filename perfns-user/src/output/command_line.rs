//! Words for the commands that outputs suggest. People paste those into a root shell.

use std::path::Path;

use crate::model::Container;
use crate::profile::names;
use crate::sys::Text;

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

//! A name that the user has given, in which `*` stands for any text.

use std::fmt;

use wildmatch::WildMatchPattern;

use crate::sys::Text;

#[derive(Clone, Debug)]
pub struct NamePattern {
    text: String,
    wildcard: Option<WildMatchPattern<'*', '\0'>>,
}

impl NamePattern {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn matches(&self, name: &Text) -> bool {
        self.text.as_bytes() == name.as_bytes()
            || self.wildcard.as_ref().is_some_and(|it| it.matches(&name.inert()))
    }
}

impl From<&str> for NamePattern {
    fn from(text: &str) -> Self {
        Self {
            text: text.into(),
            wildcard: text.contains('*').then(|| WildMatchPattern::new(text)),
        }
    }
}

impl fmt::Display for NamePattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(formatter)
    }
}

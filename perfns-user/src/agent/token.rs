//! The secret that a request for a profile must carry.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::Engine;

/// Only its hash is kept, whose comparison takes constant time.
#[derive(Clone, PartialEq)]
pub struct Token {
    hash: blake3::Hash,
    pub file: PathBuf,
}

impl Token {
    pub fn read(path: &Path) -> Result<Self> {
        let (file, mut text) = (
            File::open(path)
                .with_context(|| format!("cannot read the token file {}", path.display()))?,
            String::new(),
        );
        // Kubernetes mounts secrets readable by all unless it is told otherwise.
        if file.metadata()?.mode() & 0o004 != 0 {
            tracing::warn!(file = %path.display(), "every user can read the token: run chmod 600 on it");
        }
        file.take(4096)
            .read_to_string(&mut text)
            .with_context(|| format!("the token file {} is not text", path.display()))?;
        let token = text.trim_start_matches('\u{feff}').trim();
        ensure!(
            !token.is_empty(),
            "the token file {} is empty: fill it with `openssl rand -hex 32`",
            path.display()
        );
        Ok(Self { hash: blake3::hash(token.as_bytes()), file: path.into() })
    }

    /// Takes `Bearer TOKEN`, or basic authentication with any user and the token as password.
    pub fn is_in(&self, authorization: &str) -> bool {
        let offered = match authorization.split_once(' ') {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
                Some(token.trim().as_bytes().to_vec())
            }
            Some((scheme, pair)) if scheme.eq_ignore_ascii_case("basic") => {
                base64::prelude::BASE64_STANDARD
                    .decode(pair.trim())
                    .ok()
                    .and_then(|pair| Some(pair.splitn(2, |&byte| byte == b':').nth(1)?.to_vec()))
            }
            _ => None,
        };
        offered.is_some_and(|offered| blake3::hash(&offered) == self.hash)
    }
}

impl std::fmt::Debug for Token {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Token")
    }
}

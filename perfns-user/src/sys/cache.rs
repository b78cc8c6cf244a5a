//! The user's folder for caches.

use std::path::PathBuf;

pub fn cache_home() -> Option<PathBuf> {
    let chosen =
        std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    chosen.or_else(|| Some(std::env::home_dir()?.join(".cache")))
}

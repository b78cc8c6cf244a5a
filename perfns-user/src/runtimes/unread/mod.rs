//! The interpreters whose frames perfns does not read. They are known by their files' names, so that
//! outputs can say what is missing.

use super::interface::{Advice, Runtime, is_named_for};
use crate::model::FramePointers;

pub struct Unread {
    title: &'static str,
    /// A version or a suffix may follow each, but no letter.
    files: &'static [&'static str],
    frame_pointers: FramePointers,
    perf_map: Option<&'static str>,
}

const fn plain(title: &'static str, files: &'static [&'static str]) -> Unread {
    Unread { title, files, frame_pointers: FramePointers::Unknown, perf_map: None }
}

pub static UNREAD: [Unread; 9] = [
    plain("Perl", &["perl", "libperl"]),
    plain("Lua", &["lua", "liblua", "luajit", "libluajit"]),
    plain("Erlang", &["beam.smp"]),
    plain("R", &["libR.so"]),
    plain("Tcl", &["tclsh", "libtcl"]),
    plain("PyPy", &["pypy", "libpypy"]),
    plain("Julia", &["libjulia"]),
    plain("Bun", &["bun"]),
    Unread {
        frame_pointers: FramePointers::Everywhere,
        perf_map: Some(
            "run deno with --v8-flags=--perf-basic-prof,--interpreted-frames-native-stack",
        ),
        ..plain("Deno", &["deno"])
    },
];

impl Runtime for Unread {
    fn language(&self) -> &'static str {
        self.title
    }

    fn otlp_frame_type(&self) -> &'static str {
        "native"
    }

    fn file_names(&self) -> &'static [&'static str] {
        self.files
    }

    fn has_file(&self, name: &[u8]) -> bool {
        is_named_for(name, self.files)
    }

    fn advice(&self) -> Advice {
        let (perf_map, interpreted_language) = (self.perf_map, Some(self.title));
        Advice { perf_map, interpreted_code: perf_map, interpreted_language, ..Advice::default() }
    }

    fn frame_pointers(&self) -> FramePointers {
        self.frame_pointers
    }
}

//! Ruby, PHP and .NET, held to the backtraces that they give of themselves.
//!
//! Each workload prints, for each shape, the lines of its callers. The shape `warm` is not checked: the
//! recorder finds the runtime meanwhile.

pub mod dotnet;
pub mod php;
pub mod ruby;

use perfns_tests::{Sample, Samples, Scratch};
use serde_json::Value;

/// A workload, and how to run it.
pub struct Program {
    pub scratch: Scratch,
    file: &'static str,
    /// The function that every shape ends in.
    burn: &'static str,
    /// It takes the milliseconds and the shapes.
    command: String,
}

/// A shape, and the names of the first callers of `burn`.
type Shape = (&'static str, &'static [&'static str]);

impl Program {
    /// It runs in a `/tmp` of its own, which goes with it. An emulated CPU needs longer for each shape.
    fn record(&self, flags: &str, milliseconds: u32, shapes: &str) -> Samples {
        let slowdown = if std::env::var_os("PERFNS_IMAGE").is_some() { 5 } else { 1 };
        let command = format!("{} {} warm {shapes}", self.command, milliseconds * slowdown);
        let script = format!(
            "mkdir -p gone; unshare -m sh -ec 'mount -t tmpfs none gone; cp job/* gone; mount --rbind gone /tmp; cd /tmp; {command}' >lines"
        );
        self.scratch.record(&format!("{flags} -F {}", 999 / slowdown), &script).samples()
    }

    /// The names and lines of the callers of `burn`. Those in another file have no line.
    fn callers(&self, sample: &Sample) -> Vec<(String, Option<String>)> {
        let frames = sample.json["frames"].as_array().unwrap().iter();
        let callers = frames.skip_while(|frame| frame["symbol"] != self.burn).skip(1);
        let place = |frame: &Value| {
            let text = |key: &str| frame[key].as_str().unwrap_or_default();
            let line =
                text("srcline").rsplit_once(':').filter(|(file, _)| file.ends_with(self.file));
            let enclosing = frame["enclosing"].as_str().map(|it| format!(" in {it}"));
            (
                format!("{}{}", text("symbol"), enclosing.unwrap_or_default()),
                line.map(|(_, line)| line.into()),
            )
        };
        callers.filter(|frame| frame["language"].is_string()).map(place).collect()
    }

    #[track_caller]
    fn assert_has_shapes(&self, shapes: &[Shape]) {
        let samples =
            self.record("-g", 200, &Vec::from_iter(shapes.iter().map(|shape| shape.0)).join(" "));
        let printed = String::from_utf8(self.scratch.read("lines")).unwrap();
        for (tag, names) in shapes {
            let own =
                printed.lines().find_map(|line| line.strip_prefix(&format!("{tag} "))).unwrap();
            // A function in C has its caller's line in some backtraces.
            let mut own = Vec::from_iter(own.split(' '));
            own.dedup();
            let samples = samples.of(tag);
            samples.assert_share(
                90,
                &format!("{tag} is complete, and in {}", self.burn),
                |sample| sample.is_complete() && sample.stack().contains(&self.burn),
            );
            let claim = format!("{tag} has {names:?}, and the lines {own:?}");
            samples.matching(|it| it.is_complete() && it.stack().contains(&self.burn)).assert_all(
                &claim,
                |sample| {
                    let (found, lines): (Vec<_>, Vec<_>) = self.callers(sample).into_iter().unzip();
                    let mut lines = Vec::from_iter(lines.iter().flatten().map(String::as_str));
                    lines.dedup();
                    // A fiber's stack ends before those who have resumed it.
                    let has_lines =
                        if *tag == "fiber" { own.starts_with(&lines) } else { own == lines };
                    let depth =
                        found.iter().filter(|name| name.to_lowercase().ends_with("deep")).count();
                    has_lines
                        && found.iter().take(names.len()).eq(*names)
                        && depth == if *tag == "deep" { 301 } else { 0 }
                },
            );
        }
    }

    /// Each thread that waits is named for its kind of wait.
    #[track_caller]
    fn assert_has_waits(&self, shapes: &str, kinds: &[&str]) {
        let waits = self.record("--off-cpu", 400, shapes).matching(|it| it.json["wait"] == "sleep");
        for kind in kinds {
            let own = waits
                .tagged(kind)
                .matching(|it| it.frames.iter().any(|frame| frame.file.ends_with(self.file)));
            let longest = own.iter().max_by_key(|wait| wait.json["period"].as_u64()).expect(kind);
            assert!(longest.json["waits_for"] == *kind, "{kind}: {}", longest.json);
        }
    }
}

/// Each function that a workload makes runs only while its thread has its name.
#[track_caller]
fn assert_no_stale_name(samples: &Samples, least: usize) {
    let made = |sample: &Sample| {
        Vec::from_iter(
            sample
                .stack()
                .into_iter()
                .filter_map(|name| Some(name[name.find("reuse")?..].to_owned()))
                .filter(|name| name != "reuse"),
        )
    };
    let samples =
        samples.matching(|sample| sample.comm.starts_with("t:") && !made(sample).is_empty());
    samples.assert_all("the function is the current one", |sample| {
        made(sample) == [&sample.comm[2..]]
    });
    assert!(samples.values("/comm").len() >= least, "few of the functions were named");
}
